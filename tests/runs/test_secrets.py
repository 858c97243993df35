"""The robots' token and the learner's private key are never copied to Ray's nodes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ENVIRONMENT

from distrl.runtime.robots.identity import Identity

# The script imports Ray first, starts a node, and joins it from a second process as it would a cluster.
SCRIPT = """
import subprocess, sys
from pathlib import Path
import ray
import distrl
from distrl.runtime.runners.embedded_ray import embedded_ray

if sys.argv[1:]:
    overrides = {"env.id": "my_task:make", "ray.address": sys.argv[1], "robot.listen": "127.0.0.1:0"}
    distrl.train("q-learning", overrides | {"stop.steps": 100}, out="results/run")
    sys.exit()
with embedded_ray(cpus=1):
    context = ray.get_runtime_context()
    subprocess.run([sys.executable, __file__, context.gcs_address], check=True)
    print(*(path.name for path in Path(context.get_temp_dir()).rglob("*")), sep="\\n")
"""


def test_no_secret_reaches_a_node_under_uv_run(tmp_path):
    (tmp_path / "my_task.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('FrozenLake-v1')")
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "pairing.json").write_text("{}")
    uv = Path(__file__).parents[2] / "scripts/uv"
    command = [uv, "run", "--no-project", "--python", sys.executable, "python", "script.py"]
    result = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
    node_files = set(result.stdout.splitlines())
    assert "my_task.py" in node_files
    assert not node_files & {"pairing.json", "token", "certificate.pem"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_ignores_secrets_and_existing_patterns_are_kept(tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"*.log")
    (tmp_path / "train.log").touch()
    (tmp_path / "config.yaml").touch()
    Identity(tmp_path).publish("127.0.0.1:1", "127.0.0.1:1")
    options = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}, "text": True}
    subprocess.check_output(["git", "init", "--quiet"], **options)
    untracked = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], **options)
    assert untracked.split() == [".gitignore", "config.yaml"]
