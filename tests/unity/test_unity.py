import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from odd_envs import wait_until_ended
from policies import evaluate_factory, snapshot_for

import distrl
from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.simulator import make_simulator
from distrl.core.chunk import Chunk
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Exploration

SCENE = "distrl.envs.unity:Scene"
PYTHON = Path(os.environ.get("DISTRL_UNITY_PYTHON", Path(__file__).parents[2] / ".venv-unity/bin/python"))


@pytest.fixture
def kwargs(tmp_path):
    if not PYTHON.exists():
        pytest.skip("needs an interpreter with mlagents-envs, which scripts/setup creates")
    player = tmp_path / "player.x86_64"
    player.write_text(f'#!/bin/sh\nexec "{PYTHON}" "{Path(__file__).with_name("player.py")}" "$@"\n')
    player.chmod(0o755)
    # Below the ports that the system hands out, so that its neighbour is free too.
    return {"player": str(player), "python": str(PYTHON), "base_port": 20_000 + os.getpid() % 500 * 20}


def test_each_agent_is_a_stream_with_its_own_pace_and_endings(kwargs):
    factory = EnvFactory(EnvSettings(SCENE, kwargs))
    snapshot = snapshot_for(factory, Exploration("gaussian", 0.5))
    with closing(Collector(CollectorPlan(factory, envs=1, seed=0))) as collector:
        chunk = Chunk.join([collector.step(snapshot, 7)[0] for _ in range(20)])
        listening = [
            c for child in psutil.Process().children() for c in child.net_connections() if not c.raddr
        ]
    assert {connection.laddr.ip for connection in listening} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert listening
    steps = chunk.steps
    before, after = (chunk.observations["vector"][steps[name]] for name in ("before", "after"))
    assert (after[:, :2] - before[:, :2] == [0, 1]).all()
    np.testing.assert_allclose(steps["reward"], -abs(steps["action"][:, 0] - before[:, 2]), atol=1e-6)
    assert (steps["truncated"] == (after[:, 1] == 4) & (after[:, 0] == 1)).all()
    assert (steps["terminated"] == (after[:, 1] == 4) & (after[:, 0] != 1)).all()
    assert (steps["first"] == (before[:, 1] == 0)).all()
    counts = np.bincount(before[:, 0].astype(int))
    assert counts[0] // 2 == counts[1] and counts[0] // 3 == counts[2]


def test_a_scene_is_learned_and_evaluated(kwargs, tmp_path):
    overrides = {
        "runner": "local",
        "env": {"id": SCENE, "kwargs": kwargs},
        "collect.envs": 1,
        "stop.steps": 2000,
    }
    overrides |= {"agent": {"warmup_steps": 200, "discount": 0, "replay_ratio": 64}, "eval.every_steps": 1000}
    best = distrl.train("pendulum-ddpg", overrides, out=tmp_path / "run", quiet=True).summary["best"]
    assert best["length_mean"] == 4 and best["return_mean"] > -0.6  # Acting blindly gets -1.6.


def test_a_forbidden_choice_is_never_sent(kwargs, monkeypatch):
    monkeypatch.setenv("PLAYER_DISCRETE", "1")
    with closing(make_simulator(EnvFactory(EnvSettings(SCENE, kwargs)), 1)) as scene:
        scene.reset(0)
        sent = [
            scene.step(np.full((scene.count, 1), choice, np.float32)).steps["reward"][0] for choice in (1, 2)
        ]
    assert sent == [1, 0]


def test_group_reward_and_float_grid_sensor_are_preserved(kwargs, monkeypatch):
    monkeypatch.setenv("PLAYER_MODE", "sensors")
    with closing(make_simulator(EnvFactory(EnvSettings(SCENE, kwargs)), 1)) as scene:
        vector = scene.reset(0)["vector"][0]
        reward = scene.step(np.zeros((scene.count, 1), np.float32)).steps["reward"][0]
    assert vector[3:].tolist() == [-0.5, 1.5, 51, 255, 1, 2, 3]
    assert reward == pytest.approx(10 - abs(vector[2]))


def test_evaluation_applies_episode_limit(kwargs):
    scores = evaluate_factory(EnvFactory(EnvSettings(SCENE, kwargs)), episodes=8, max_episode_steps=2)
    assert (scores["episodes"], scores["length_mean"]) == (8, 2)


def test_hung_player_is_killed_with_its_bridge(kwargs, monkeypatch):
    monkeypatch.setenv("PLAYER_MODE", "hang")
    with closing(make_simulator(EnvFactory(EnvSettings(SCENE, kwargs)), 1)) as scene:
        scene.reset(0)
        bridge = psutil.Process(scene._bridge._process.pid)
        (player,) = bridge.children()
        scene._bridge._timeout = 0.1
        with pytest.raises(RunError, match="timeout_seconds"):
            scene.step(np.zeros((scene.count, 1), np.float32))
        bridge.kill()  # The player is then no descendant, and only its process group identifies it.
        scene._bridge._process.wait()
    assert wait_until_ended(player)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"python": sys.executable}, "mlagents-envs==1.1.0"),
        ({"player": "nowhere"}, r"env\.kwargs\.player"),
        ({"behaviour": "Walk"}, "Aim"),
    ],
)
def test_bad_settings_name_their_remedy(kwargs, change, message):
    with pytest.raises(InputError, match=message):
        make_simulator(EnvFactory(EnvSettings(SCENE, kwargs | change)), 1)
