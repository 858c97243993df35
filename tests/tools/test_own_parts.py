"""Users' own algorithms and networks, named by import path."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from commands import run_distrl

import distrl
from distrl.core.snapshot import Snapshot
from distrl.export.policy import to_onnx

EXAMPLES = Path(__file__).parents[2] / "examples"
AIM = {
    "env.id": "toys:Aim",
    "runner": "local",
    "agent.network.hidden": [32, 32],
    "agent.batch_size": 64,
    "agent.replay_ratio": 8,
    "agent.warmup_steps": 500,
    "stop.steps": 5000,
}
OWN_NETWORKS = {
    "agent.network.encoder": "examples.own_networks:shared_encoder",
    "agent.network.policy": "examples.own_networks:skip_policy",
    "agent.network.critic": "examples.own_networks:LateActionCritic",
}
MISTAKES = """
from torch import nn
from distrl.core import network

def unknown_input(features): return [network.dense("a", "nowhere", 8)]
def same_name(features): return [network.dense("a", features, 8), network.dense("a", "a", 8)]
def takes_ours(features): return [network.dense("output", features, 8)]
def not_layers(features): return nn.Sequential(nn.Linear(1, 8))
def no_argument(): return []
def clashes(observations): return [network.dense("policy_dense0", "vector", 8)]
def wide(features, actions): return nn.Bilinear(features, actions, 2)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def test_own_networks_learn_and_deploy_without_their_code():
    run = distrl.train(
        "ddpg",
        AIM | OWN_NETWORKS | {"agent.replay_ratio": 24, "agent.critic_learning_rate": 5e-3},
        quiet=True,
    )
    assert distrl.evaluate(run.path)["metrics"]["miss"] < 0.4  # Ignoring the observation misses by 1.5.
    snapshot = Snapshot.load(run.path)
    assert {"embedding", "skip"} <= {layer.name for layer in snapshot.model.layers}
    (state,) = sorted(run.path.glob("checkpoints/*/state.msgpack"))[-1:]
    assert b"critics.0.state.0.weight" in state.read_bytes()
    session = onnxruntime.InferenceSession(to_onnx(snapshot).to_bytes())
    (action,) = session.run(None, {"observation": [[0.3]]})
    np.testing.assert_allclose(action[0], distrl.load_policy(run.path).act([0.3]), atol=1e-4)


def test_an_own_algorithm_learns_and_resumes():
    naf = AIM | {"agent.name": "examples.own_algorithm:NAFSettings", "agent.learning_rate": 3e-3}
    first = distrl.train("ddpg", naf | {"stop.steps": 1000}, quiet=True)
    run = distrl.resume(first, {"stop.steps": 5000}, quiet=True)
    assert run.summary["updates"] > first.summary["updates"] > 0
    assert distrl.evaluate(run.path)["metrics"]["miss"] < 0.4
    with pytest.raises(distrl.InputError, match=r"did you mean agent\.learning_rate"):
        distrl.train("ddpg", naf | {"agent.learning_rte": 1})


def test_own_parts_in_the_working_directory_reach_rays_workers():
    given = (
        AIM
        | OWN_NETWORKS
        | {"agent.name": "examples.own_algorithm:NAFSettings", "runner": "ray", "stop.steps": 1000}
    )
    result = run_distrl("train", "ddpg", *(f"{key}={value}" for key, value in given.items()), "--out", "run")
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("run/summary.json").read_text())["updates"] > 0
    assert "skip" in {layer.name for layer in Snapshot.load("run").model.layers}


@pytest.mark.parametrize(
    ("key", "name", "cause"),
    [
        ("network.policy", "unknown_input", "nowhere"),
        ("network.policy", "same_name", "'a'"),
        ("network.policy", "takes_ours", "'output'"),
        ("network.policy", "not_layers", "agent.network.policy"),
        ("network.policy", "no_argument", "agent.network.policy"),
        ("network.policy", "absent", "absent"),
        ("network.encoder", "clashes", "'policy_dense0'"),
        ("network.critic", "wide", "agent.network.critic"),
        ("network.critic", "no_argument", "agent.network.critic"),
        ("name", "wide", "AgentSettings"),
    ],
)
def test_mistakes_are_refused_before_the_run_starts(key, name, cause):
    Path("mistakes.py").write_text(MISTAKES)
    with pytest.raises(distrl.InputError, match=cause):
        distrl.train(
            "ddpg", AIM | {f"agent.{key}": f"mistakes:{name}", "stop.steps": 600}, out="run", quiet=True
        )
    assert not Path("run").exists()
