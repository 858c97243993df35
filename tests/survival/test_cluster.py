"""`ray.address`, against a Ray on loopback. Several real nodes need root: see benchmarks/cluster.py."""

import io
import json
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from survivors import SMALL_SARSA, summary_of

import distrl
from distrl.core.importing import import_module
from distrl.runtime.runners import parcel

DEPLOYMENT = Path(__file__).parents[2] / "cluster"

ENVIRONMENT = """
from pathlib import Path
import gymnasium

def make():
    import helper
    return gymnasium.make(helper.NAME, max_episode_steps=int(Path("data/limit.txt").read_text()))
"""
# Ray starts elsewhere than in the project, so only the parcel can bring the environment to its workers.
SESSION = """
import json, os, subprocess, sys
import distrl
from distrl.runtime.runners.embedded_ray import embedded_ray

settings = json.loads(sys.argv[1])
with embedded_ray(cpus=1):
    import ray
    os.chdir("project")
    distrl.train(settings, {"ray.address": "auto", "collect.workers": 2}, out="../own")
    assert ray.get(ray.put(1)) == 1
    address = ray.get_runtime_context().gcs_address
    command = ["resume", "../own", f"ray.address={address}", "ray.worker_cpus=8", "stop.steps=9999"]
    sys.exit(subprocess.run([sys.executable, "-m", "distrl", *command, "ray.wait_seconds=1"]).returncode)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    contents = {
        "my_simulator.py": ENVIRONMENT,
        "helper.py": "NAME = 'CliffWalking-v1'",
        "data/limit.txt": "10",
        "data/film.mp4": "",
        ".env": "",
        "pairing.json": "",
        "venv/pyvenv.cfg": "",
        "runs/old/config.yaml": "",
        "runs/old/train.log": "",
        # A new run has no config.yaml yet when its code is packed.
        "runs/new/.lock": "",
        "runs/new/train.log": "",
        "runs/new/robots/journal": "",
        "runs/new/robots/secrets/token": "",
        # As after `--out .`.
        "robots/secrets/certificate.pem": "",
        "arm-pairing.json": "",
    }
    folder = tmp_path / "project"
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "data/loop").symlink_to(folder)
    (folder / "data/link").symlink_to(folder / "runs/new/robots/secrets/token")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield folder
    sys.modules.pop("my_simulator", None)


def packed(*exclude, include=()):
    with tarfile.open(fileobj=io.BytesIO(parcel.pack(exclude, include))) as tar:
        return set(tar.getnames())


def test_the_working_directory_travels_only_with_a_module_from_it_and_without_secrets(project):
    elsewhere = packed("*.mp4")
    assert "survivors.py" in elsewhere
    assert not any(name.startswith(("distrl", "numpy", "data")) for name in elsewhere)
    import_module("my_simulator")
    assert packed("*.mp4") - elsewhere == {"my_simulator.py", "helper.py", "data/limit.txt"}


def test_module_outside_working_directory_is_sent_with_files_it_names(project, monkeypatch):
    monkeypatch.chdir(project / "venv")
    other_names = packed()
    sys.path.append(str(project))
    import_module("my_simulator")
    assert packed("*.mp4", "loop") - other_names == {"my_simulator.py", "helper.py", "data/limit.txt"}


def test_ray_include_adds_files_but_no_secrets(project):
    (project.parent / "meshes").mkdir()
    (project.parent / "meshes/arm.stl").touch()
    patterns = ["data/*.txt", "../meshes", "*.json", "robots"]
    assert packed(include=patterns) - packed() == {"data/limit.txt", "meshes/arm.stl"}
    assert " meshes/" in parcel.describe_archive(parcel.pack(["*.py"], ["../meshes"]))
    with pytest.raises(distrl.InputError, match=r"ray\.include: nothing matches absent"):
        packed(include=["absent"])


def test_too_much_to_send_is_refused_with_the_way_out(project):
    import_module("my_simulator")
    with (project / "data/film.mp4").open("wb") as film:
        film.truncate(10**10)
    with pytest.raises(distrl.InputError, match=r"film\.mp4.*ray\.exclude"):
        packed()


def test_an_address_that_cannot_work_is_refused_before_anything_is_written(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        problems = {f"127.0.0.1:{deaf.getsockname()[1]}": "no cluster answers", "ray://head:1": "HOST:PORT"}
        for address, problem in problems.items():
            with pytest.raises(distrl.InputError, match=problem):
                distrl.train(SMALL_SARSA, {"runner": "ray", "ray.address": address}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_uses_the_callers_ray_as_far_as_it_has_room_and_says_what_is_missing(project):
    settings = SMALL_SARSA | {"runner": "ray", "env.id": "my_simulator:make", "stop.steps": 2000}
    script = project.parent / "session" / "script.py"
    script.parent.mkdir()
    script.write_text(SESSION)
    command = [sys.executable, script, json.dumps(settings | {"ray.wait_seconds": 200})]
    session = subprocess.run(command, cwd=project.parent, text=True, capture_output=True)
    assert session.returncode == 2, session.stderr
    assert "each needs 8 CPU (ray.worker_cpus), and the cluster's largest node has 1" in session.stderr
    summary = summary_of(project.parent / "own")
    assert summary["steps"] >= 2000
    assert summary["episodes"] >= 150
    assert "data/, helper.py, my_simulator.py" in (project.parent / "own/train.log").read_text()


def test_the_launcher_file_fits_rays_schema():
    check = """
import sys, yaml
from ray.autoscaler._private.util import prepare_config, validate_config
validate_config(prepare_config(yaml.safe_load(sys.stdin)))
"""
    subprocess.run(
        [sys.executable, "-c", check], input=(DEPLOYMENT / "launcher.yaml").read_bytes(), check=True
    )
