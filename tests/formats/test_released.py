"""Runs that a release wrote still open, whole. Never regenerate a folder in `released/`: add one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import curves

import distrl
from distrl.runtime.robots.journal import read_journal

RUNS = sorted((Path(__file__).parent / "released").glob("*/*"))


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def run(request, tmp_path):
    """A copy of the run, and what its release made of it."""
    folder = shutil.copytree(request.param, tmp_path / "run")
    return folder, json.loads((folder / "expected.json").read_text())


def test_its_policy_acts_as_it_did(run):
    folder, expected = run
    policy = distrl.load_policy(folder)
    observation = next(policy.spaces.observations.unstack(policy.spaces.observations.zeros(1)))
    np.testing.assert_allclose(
        [policy.act(observation) for _ in range(8)], expected["actions"], rtol=1e-3, atol=1e-5
    )


def test_it_resumes_with_all_its_steps(run):
    folder, expected = run
    before = json.loads((folder / "summary.json").read_text())
    assert sum(record.steps for record in read_journal(folder)) == expected["journal_steps"]
    simulated = {"env.id": "Pendulum-v1", "collect.workers": 1} if expected["journal_steps"] else {}
    after = distrl.resume(folder, {"stop.steps": before["steps"] + 200} | simulated, quiet=True).summary
    assert after["updates"] > before["updates"] > 0 and not after["events"]
    if expected["has_replay"]:
        assert curves(folder)["replay/steps"][-1][1] == after["steps"]
