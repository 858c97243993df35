"""Applies random mutations to agents/, replay/ and acting/, and reports those that no test detects.

    scripts/uv run --group test --with coverage scripts/mutation_test.py --count 120 --seed 0

It works on a copy of the repository. Each mutant runs the tests that execute its line, fastest first.
"""

import argparse
import ast
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import coverage
import pytest
import torch  # noqa: F401  The forked test processes inherit it.

# The tests that a line gets if coverage cannot see it: it runs at import, or in a numba kernel.
TESTS_BY_PACKAGE = {
    "distrl/agents/linear": ["tests/linear"],
    "distrl/agents": ["tests/deep", "tests/ddpg", "tests/capture", "tests/vision"],
    "distrl/replay": ["tests/replay"],
    "distrl/acting": ["tests/acting", "tests/linear/test_features.py", "tests/vision/test_parity.py"],
}
OTHER_TESTS = ["tests/runs/test_local.py", "tests/runs/test_mirror_runs.py", "tests/tools/test_export.py"]
REPLACEMENTS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.BitAnd: ast.BitOr,
    ast.Lt: ast.GtE,
    ast.LtE: ast.Gt,
    ast.Gt: ast.LtE,
    ast.GtE: ast.Lt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
OPPOSITE_NAMES = {"minimum": "maximum", "min": "max", "argmin": "argmax", "sum": "mean", "any": "all"}
OPPOSITE_NAMES |= {second: first for first, second in OPPOSITE_NAMES.items()}
TEST_TIMEOUT_SECONDS = 90  # A mutant that makes one test hang is detected.


def mutate_node(node: ast.AST) -> str | None:
    """Change `node` in place and describe the change, or return None if it has no mutation."""
    match node:
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in REPLACEMENTS:
            node.op = REPLACEMENTS[type(op)]()
        case ast.Compare(ops=[op]) if type(op) in REPLACEMENTS:
            node.ops = [REPLACEMENTS[type(op)]()]
        case ast.Attribute(attr=name) if name in OPPOSITE_NAMES:
            node.attr = OPPOSITE_NAMES[name]
        case ast.Subscript(slice=ast.Constant(value=0 | 1 as index)):
            node.slice = ast.Constant(1 - index)
        case ast.Expr(value=ast.Call() as call):
            node.value = ast.Constant(None)
            return f"removed {ast.unparse(call)}"
        case _:
            return None
    return ast.unparse(node)


def list_mutants(path: Path) -> Iterator[tuple[Path, int]]:
    """Yield the path with each mutable node's index in `ast.walk`. Only function bodies are mutated."""
    tree = ast.parse(path.read_text())
    nodes, functions = list(ast.walk(tree)), [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)]
    in_functions = {
        node for function in functions for statement in function.body for node in ast.walk(statement)
    }
    for index, node in enumerate(nodes):
        if node in in_functions and mutate_node(node):
            yield path, index


class CoverageRecorder:
    """A pytest plugin that records each test's lines and duration."""

    def __init__(self) -> None:
        self.coverage, self.durations = coverage.Coverage(source=["distrl"], config_file=False), {}
        self.coverage.set_option("run:core", "ctrace")

    def pytest_sessionstart(self) -> None:
        self.coverage.start()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.coverage.switch_context(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.durations[report.nodeid] = self.durations.get(report.nodeid, 0) + report.duration

    def pytest_sessionfinish(self) -> None:
        self.coverage.stop()
        self.coverage.save()
        Path("durations.json").write_text(json.dumps(self.durations))


def run_tests(tests: list[str], plugins: list[object]) -> bool:
    """Return whether they pass, in a forked process that imports distrl afresh."""
    if (process_id := os.fork()) == 0:
        os.setsid()
        with Path("pytest.log").open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        exit_code = pytest.main(
            ["-x", "-q", f"--timeout={TEST_TIMEOUT_SECONDS}", "-p", "no:xdist", *tests], plugins
        )
        sys.stdout.flush()
        os._exit(exit_code)
    return os.waitpid(process_id, 0)[1] == 0


def select_tests(path: Path, line: int) -> list[str]:
    data, durations = coverage.CoverageData(), json.loads(Path("durations.json").read_text())
    data.read()
    tests = set(data.contexts_by_lineno(str(path.resolve())).get(line, [])) - {""}
    defaults = next(tests for package, tests in TESTS_BY_PACKAGE.items() if path.is_relative_to(package))
    return sorted(
        tests or [test for test in durations if test.startswith(tuple(defaults))], key=durations.get
    )


def is_detected(path: Path, node_index: int) -> bool:
    source = path.read_text()
    tree = ast.parse(source)
    node = list(ast.walk(tree))[node_index]
    description = mutate_node(node)
    path.write_text(ast.unparse(tree))
    try:
        survives = run_tests(select_tests(path, node.lineno), [])
    finally:
        path.write_text(source)
    print(f"{'SURVIVED' if survives else 'detected'} {path}:{node.lineno}: {description[:90]}", flush=True)
    return not survives


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    arguments, repository = parser.parse_args(), Path(__file__).resolve().parents[1]
    with tempfile.TemporaryDirectory() as directory:
        for name in subprocess.check_output(["git", "ls-files"], cwd=repository, text=True).splitlines():
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repository / name, Path(directory, name), follow_symlinks=False)
        os.chdir(directory)
        sys.path.insert(0, directory)
        sys.dont_write_bytecode = True
        os.environ["PYTHONPATH"] = directory
        tests = sorted({test for tests in TESTS_BY_PACKAGE.values() for test in tests if ".py" not in test})
        if not run_tests(tests + OTHER_TESTS, [CoverageRecorder()]):
            sys.exit(Path("pytest.log").read_text())
        paths = sorted({path for package in TESTS_BY_PACKAGE for path in Path(package).rglob("*.py")})
        mutants = [mutant for path in paths for mutant in list_mutants(path)]
        results = [
            is_detected(*mutant) for mutant in random.Random(arguments.seed).sample(mutants, arguments.count)
        ]
    print(f"{sum(results)} of {len(results)} mutants detected, of {len(mutants)} possible")


if __name__ == "__main__":
    main()
