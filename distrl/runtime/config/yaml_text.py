"""YAML as people type it, read into flat dotted keys that remember where they came from."""

import ast
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from distrl.core.errors import InputError
from distrl.runtime.config.yaml_types import CONSTRUCTORS, STANDARD_PREFIX, Dumper, Loader

MAX_BYTES = 100_000
MAX_VALUES = 20_000
MAX_DEPTH = 20
# Text copied from a web page has it, and YAML treats it as a letter.
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_NO_BREAK_SPACE_ERROR = "a no-break space (U+00A0), where YAML needs ordinary spaces"


@dataclass(frozen=True)
class Entry:
    value: Any
    where: str = ""  # A file and line, for error messages.


def read_file(path: Path) -> dict[str, Entry]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return read_entries(data, str(path))


def read_entries(data: bytes, source: str) -> dict[str, Entry]:
    """`source` names `data` in error messages."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_BYTES:,} bytes for a config")
    reader = _Reader(source)
    root = reader.compose(data)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{source} should hold settings, one `key: value` to a line")
    return reader.entries(root, "")


def read_assignment(text: str) -> tuple[str, Any]:
    """`key=value` from a command line. The value is YAML, or a Python literal."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{text!r} should have the form key=value")
    with suppress(ValueError):
        return key.strip(), _parse_python_literal(value.strip())
    is_structured = re.match(r"""\s*[\[{"']""", value) and not re.fullmatch(r"\[[\w:]+\]:\d+", value)
    is_tagged = value.strip().partition(" ")[0] in CONSTRUCTORS
    if not is_structured and not is_tagged and re.search(r"[^\w\s.+~-]|^\s*(-\s|-$|---|\.\.\.)", value):
        return key.strip(), value  # A path or an address, whose punctuation means nothing here.
    return key.strip(), read_value(value, text)


def read_value(text: str, source: str) -> Any:
    reader = _Reader(source)
    node = reader.compose(text)
    return node and reader.value(node)


def _parse_python_literal(text: str) -> Any:
    """`None`, `(1, 2)` and `{1:2}`, which YAML would read as text. Anything else raises ValueError."""
    if (text == "None" or text.startswith(("(", "[", "{"))) and not re.search(r"[\\#]|''", text):
        with suppress(SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := ast.literal_eval(text), tuple | list | dict | set | None):
                return value
    raise ValueError(text)


def canonical_key(key: str) -> str:
    """Our own keys work in any letter case. Those of `env.kwargs` are the environment's."""
    own = re.match(r"env\.kwargs\.|.*", key, re.I | re.S)
    return own.group().lower() + key[own.end() :] if own else key


def is_kwarg(key: str) -> bool:
    """Its value is passed on whole, even if it is a mapping."""
    return key.startswith("env.kwargs.")


def dump(tree: dict[str, Any]) -> bytes:
    return yaml.dump(tree, Dumper=Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8")


def format_value(value: Any) -> str:
    """`value` in flow style. Raises TypeError if it contains a type that cannot be stored."""
    options: dict[str, Any] = {"default_flow_style": True, "width": sys.maxsize, "allow_unicode": True}
    # A bare scalar would get an end-of-document marker.
    return str(yaml.dump([value], Dumper=Dumper, sort_keys=False, **options)).strip()[1:-1]


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0
        self._key = "the value"  # The setting being read, for error messages.

    def compose(self, text: str | bytes) -> yaml.Node | None:
        try:
            return yaml.compose(text, Loader)
        except RecursionError:
            raise InputError(f"{self._source} is nested more than {MAX_DEPTH} deep") from None
        except yaml.MarkedYAMLError as error:
            problem = error.problem or ""
            problem = "a tab, where YAML needs spaces" if "'\\t'" in problem else problem
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            data = text if isinstance(text, bytes) else text.encode(errors="replace")
            if (offset := data.find(_NO_BREAK_SPACE.encode())) >= 0:
                line, problem = data.count(b"\n", 0, offset) + 1, _NO_BREAK_SPACE_ERROR
            raise InputError(f"{self._source}, line {line}: {problem}") from error
        except yaml.YAMLError as error:
            raise InputError(f"{self._source} is not UTF-8 text: {str(error).splitlines()[0]}") from error

    def entries(self, mapping: yaml.MappingNode, prefix: str, depth: int = 0) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for name, node in self._items(mapping, depth).values():
            where = self._where(name)
            if not isinstance(name, yaml.ScalarNode):
                raise InputError(f"{where}: a key should be a plain name")
            key = canonical_key(prefix + name.value)
            if isinstance(node, yaml.MappingNode) and node.value and not is_kwarg(key):
                inner = self.entries(node, f"{key}.", depth + 1)
            else:
                self._key = key
                inner = {key: Entry(self.value(node, depth + 1), where)}
            for repeated in inner.keys() & found.keys():
                raise InputError(f"{inner[repeated].where}: {repeated} is given twice")
            found |= inner
        return found

    def value(self, node: yaml.Node, depth: int = 0) -> Any:
        self._count(depth)
        tag = node.tag.replace(STANDARD_PREFIX, "!!")
        if isinstance(node, yaml.ScalarNode) and tag.startswith("!!") and node.tag not in CONSTRUCTORS:
            return self._construct_scalar(node, node.tag)
        if node.tag not in CONSTRUCTORS:
            raise InputError(f"{self._where(node)}: {self._key} has the unsupported YAML tag {tag}")
        expected_type, construct = CONSTRUCTORS[node.tag]
        content: Any = node.value
        if isinstance(node, yaml.SequenceNode):
            content = [self.value(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            content = {
                key: self.value(item, depth + 1) for key, (_, item) in self._items(node, depth).items()
            }
        elif expected_type is not str:
            content = self._construct_scalar(
                node, Loader("").resolve(yaml.ScalarNode, content, (True, False))
            )
        if isinstance(content, expected_type):
            with suppress(TypeError, ValueError, OverflowError):
                return construct(content)
        raise InputError(f"{self._where(node)}: cannot read {content!r:.40} as {tag}")

    def _construct_scalar(self, node: yaml.Node, tag: str) -> Any:
        try:
            return Loader("").construct_object(yaml.ScalarNode(tag, node.value))
        except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
            raise InputError(f"{self._where(node)}: cannot read {node.value[:40]!r}") from error

    def _items(self, mapping: yaml.MappingNode, depth: int) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
        """The key node and value node of each key, including the keys that `<<` merges in."""
        items: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        merged_items: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        for key_node, node in mapping.value:
            self._count(depth)
            where = self._where(key_node)
            if key_node.tag == f"{STANDARD_PREFIX}merge":
                for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                    if not isinstance(source, yaml.MappingNode):
                        raise InputError(f"{where}: the merge key << takes a mapping or a list of mappings")
                    self._count(depth + 1)
                    merged_items = self._items(source, depth + 1) | merged_items  # The first one wins.
                continue
            if isinstance(key_node.value, str) and key_node.value.startswith(_NO_BREAK_SPACE):
                raise InputError(f"{where}: {_NO_BREAK_SPACE_ERROR}")
            key = self._read_key(key_node, depth)
            if key in items:
                raise InputError(f"{where}: {key} is given twice")
            # YAML reads `{kp:1}` and `{kp: 0,5}` as having a key without a value.
            is_value_omitted = mapping.flow_style and node.start_mark.index == node.end_mark.index
            if is_value_omitted and mapping.tag != f"{STANDARD_PREFIX}set" and re.search(r":|^\d", str(key)):
                raise InputError(
                    f"{where}: the key {key} has no value: write a space after `:`, and decimals with a point"
                )
            items[key] = (key_node, node)
        return merged_items | items

    def _read_key(self, node: yaml.Node, depth: int) -> Any:
        if isinstance(node, yaml.ScalarNode) and node.value.lower() in ("yes", "no", "on", "off"):
            return node.value  # As keys, these are names.
        key = self.value(node, depth + 1)
        try:
            hash(key)
        except TypeError:
            raise InputError(f"{self._where(node)}: a key should be a name, a number or a !tuple") from None
        return key

    def _count(self, depth: int) -> None:
        """Aliases can make a few lines expand without end."""
        self._values += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{self._source} is nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise InputError(f"{self._source} expands to more than {MAX_VALUES:,} values")

    def _where(self, node: yaml.Node) -> str:
        return f"{self._source}, line {node.start_mark.line + 1}"
