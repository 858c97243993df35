"""The manual's examples run, and its links lead somewhere."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))
LINKING = [ROOT / "README.md", *PAGES, *ROOT.glob("cluster/*.md"), *ROOT.glob("examples/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def name_of(page):
    return str(page.relative_to(ROOT))


def runnable_blocks(page):
    return [block for block in BLOCK.findall(page.read_text("utf-8")) if block[0] in ("sh", "python")]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                yield link


def run_block(language, code, folder):
    """Returns the exit status and the output. Nothing that the block starts outlives it."""
    command = ["bash", "-euo", "pipefail", "-c", code] if language == "sh" else [sys.executable, "-c", code]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (folder / ".output").open("w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        environment = os.environ | {"PATH": path}
        with subprocess.Popen(
            command, cwd=folder, env=environment, start_new_session=True, **streams
        ) as block:
            try:
                block.wait(240)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(block.pid, signal.SIGKILL)
        output.seek(0)
        return block.returncode, output.read()


@pytest.mark.parametrize("page", [page for page in PAGES if runnable_blocks(page)], ids=name_of)
def test_examples_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, code in runnable_blocks(page):
        status, output = run_block(language, code, tmp_path)
        assert status == 0, f"{code}\n{output[-3000:]}"


@pytest.mark.parametrize("page", LINKING, ids=name_of)
def test_links_lead_somewhere(page):
    assert not list(broken_links(page))


def test_faults_in_a_page_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b` c\n[1](#a-b-c) [2](#d) [3](gone.md) `x[4](y)`\n```sh\nfalse | true\ntrue\n```\n")
    assert list(broken_links(page)) == ["#d", "gone.md"]
    assert run_block(*runnable_blocks(page)[0], tmp_path)[0] == 1
