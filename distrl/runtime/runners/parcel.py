"""Users' own code, packed on the driver and unpacked on nodes that share no files with it."""

import ast
import glob
import hashlib
import io
import os
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from distrl.core.errors import InputError
from distrl.runtime.run_folder import SECRETS_DIRECTORY, RunFolder
from distrl.runtime.runners.user_modules import find_user_modules

_MAX_LISTED_NAMES = 20
_MOST_BYTES = 100_000_000
_NEVER_SENT = (".*", "__pycache__")
# These contain the robots' token or the learner's private key.
_SECRET_PATTERNS = ("*pairing*.json", f"{SECRETS_DIRECTORY}/*")


def pack(exclude: Sequence[str], include: Sequence[str] = ()) -> bytes:
    """Every imported module or package that is not installed, with the neighbours that its source names, and
    the whole working directory if one of them lies there. `exclude` and `include` hold glob patterns."""
    modules = find_user_modules()
    roots = set(modules).union(*(_find_referenced_siblings(*module) for module in modules.items()))
    if Path.cwd() in {root.parent for root in modules}:
        roots |= set(Path.cwd().iterdir())
    # Where two directories have an entry of one name, the module takes precedence.
    ordered_roots = sorted(roots, key=lambda root: (root in modules, root))
    root_names = {root: Path(root.name) for root in ordered_roots} | _resolve_includes(include)
    files = {
        str(name / file.relative_to(root)): file
        for root, name in root_names.items()
        for file in _files(root, (*_NEVER_SENT, *exclude))
    }
    archive, size = io.BytesIO(), 0
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for name, file in files.items():
            size += file.stat().st_size
            if size > _MOST_BYTES:
                raise InputError(
                    f"the files to send to the cluster pass {_MOST_BYTES // 10**6} MB at {file}: "
                    "leave some out with ray.exclude, such as ray.exclude=[data,'*.mp4']"
                )
            tar.add(file, name)
    return archive.getvalue()


def describe_archive(archive: bytes) -> str:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        members = tar.getmembers()
    names = sorted({"".join(member.name.partition("/")[:2]) for member in members})
    shown_names = ", ".join(names[:_MAX_LISTED_NAMES]) + ", ..." * (len(names) > _MAX_LISTED_NAMES)
    kilobytes = sum(member.size for member in members) / 1000
    contents = f"{len(members):,} files ({kilobytes:,.1f} kB): {shown_names}" if members else "no files"
    return f"The nodes get {contents}. ray.include adds others"


def unpack(parcel: bytes, scratch: Path) -> None:
    """Makes the parcel this process's working directory, and importable. A node keeps one copy of it."""
    folder = scratch / f"distrl-{hashlib.sha256(parcel).hexdigest()[:16]}"
    if not folder.exists():
        with (
            tempfile.TemporaryDirectory(dir=scratch) as draft,
            tarfile.open(fileobj=io.BytesIO(parcel)) as tar,
        ):
            tar.extractall(draft, filter="data")
            with suppress(OSError):  # Another process on this node came first.
                Path(draft).rename(folder)
    os.chdir(folder)
    sys.path.insert(0, str(folder))


def _find_referenced_siblings(root: Path, imported_files: list[Path]) -> set[Path]:
    """The entries beside `root` that its source imports, or names in a string, such as "assets/arm.xml"."""
    names: set[str] = set()
    for file in imported_files:
        with suppress(OSError, SyntaxError, ValueError):  # It may be an extension module.
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    names.update(node.value.split("/"))
                elif isinstance(node, ast.alias | ast.ImportFrom):
                    module_name = (node.name if isinstance(node, ast.alias) else node.module) or ""
                    top_name = module_name.partition(".")[0]
                    names.update(() if top_name in sys.modules else (top_name, f"{top_name}.py"))
    with suppress(OSError):
        return {entry for entry in root.parent.iterdir() if entry.name in names - {"distrl"}}
    return set()


def _resolve_includes(include: Sequence[str]) -> dict[Path, Path]:
    """Each path with its name in the archive: the same relative path, or else its last component."""
    names = {}
    for pattern in include:
        matches = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
        if not matches:
            raise InputError(f"ray.include: nothing matches {pattern}")
        for path in (Path(os.path.abspath(match)) for match in matches):  # noqa: PTH100
            names[path] = path.relative_to(Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent)
    return names


def _files(path: Path, exclude: Sequence[str]) -> Iterator[Path]:
    if any(map(path.match, exclude)):
        return
    if path.is_file():
        if not _is_secret(path):
            yield path
    elif path.is_dir() and not _is_run_or_environment(path) and not _leads_back(path):
        for entry in sorted(path.iterdir()):
            yield from _files(entry, exclude)


def _is_secret(file: Path) -> bool:
    """Check the resolved path too, because the archive stores the target of a symbolic link."""
    return any(path.match(pattern) for path in (file, file.resolve()) for pattern in _SECRET_PATTERNS)


def _is_run_or_environment(folder: Path) -> bool:
    run = RunFolder(folder)
    is_run = run.log.exists() and (run.config.exists() or run.lock.exists())
    return is_run or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder that contains it."""
    return folder.resolve() in {parent.resolve() for parent in folder.parents}
