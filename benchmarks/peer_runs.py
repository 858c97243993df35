"""Runs the scripts in peers/, in virtual environments of their own that are made on first use.

On a machine without a package index, DISTRL_PEER_PYTHON names an interpreter that has the peers.
"""

import json
import os
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent / "peers"
REPOSITORY = SCRIPTS.parents[1]
ENVIRONMENTS = Path(os.environ.get("DISTRL_PEERS", REPOSITORY / ".venv-peers"))
# RLlib pins an older Gymnasium than the others use, and cpprb does not compile on Python 3.13 or 3.14.
ENVIRONMENT_BY_SCRIPT = {"ray_rllib.py": "rllib", "cpprb_sampling.py": "cpprb"}
PYTHON_BY_ENVIRONMENT = {"cpprb": "3.11"}


def run_peer(script: str, environment: str = "main", **job: object) -> dict[str, float]:
    """The script gets `job` as JSON, and prints its figures as JSON. `wall_seconds` is added to them."""
    python = os.environ.get("DISTRL_PEER_PYTHON") or peer_python(
        ENVIRONMENT_BY_SCRIPT.get(script, environment)
    )
    started = time.perf_counter()
    output = _output_of([python, SCRIPTS / script, json.dumps(job)])
    return {"wall_seconds": time.perf_counter() - started} | json.loads(output.splitlines()[-1])


@cache
def peer_python(environment: str) -> Path:
    """Create the environment, or upgrade it to the latest releases, and return its interpreter."""
    directory, uv = ENVIRONMENTS / environment, REPOSITORY / "scripts" / "uv"
    if not directory.exists():
        version = PYTHON_BY_ENVIRONMENT.get(environment, "3.14")
        # pyenv exposes only the selected version.
        _output_of(
            ["env", f"PYENV_VERSION={version}", uv, "venv", "--no-project", "--python", version, directory]
        )
    requirements = SCRIPTS / f"requirements-{environment}.txt"
    # The project's directory has the build settings of Box2D.
    options = ["--upgrade", "--project", REPOSITORY, "--python", directory, "-r", requirements]
    _output_of([uv, "pip", "install", *options])
    return directory / "bin" / "python"


def _output_of(command: list[Path | str]) -> str:
    with tempfile.TemporaryDirectory() as logs:
        # The repository is on the path for the sake of its built-in tasks.
        variables = os.environ | {"PYTHONPATH": str(REPOSITORY), "SB3_LOGDIR": logs}
        done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout
