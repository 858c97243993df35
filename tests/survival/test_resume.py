"""Stopping and going on, in one process."""

import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from commands import curves
from survivors import SMALL_DDPG, checkpoints_of, whole_checkpoints
from toys import Counting

import distrl
from distrl.core import codec
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.envs.coin.task import CoinBatch, CoinEnv
from distrl.replay.shard import Shard
from distrl.report.tensorboard import TensorBoard
from distrl.runtime.config.loading import load_config

pytestmark = pytest.mark.usefixtures("no_early_checkpoints")

COIN = {"env.id": "distrl/Coin-v0", "collect.envs": 2, "agent.exploration.steps": 800}
OFF_POLICY = SMALL_DDPG | COIN | {"replay.capacity": 400}
ON_POLICY = COIN | {"eval.source": "none", "runner": "local"}
LINEAR = ON_POLICY | {"env.id": "distrl/Kick-v0", "agent.steps_per_update": 32}
LEVELS = {"agent.action_levels": [3, 3, 3]}
RECURRENT = {"agent.network.lstm": 8, "agent.network.encoding": 8, "agent.window": 4, "agent.burn_in": 2}
KINDS = {
    "ddpg": OFF_POLICY | {"agent.exploration.kind": "ou", "agent.n_step": 3, "agent.capture": True},
    "td3": OFF_POLICY
    | {"agent.name": "td3", "replay.prioritised": True, "replay.shards": 2, "collect.workers": 3},
    "sac": OFF_POLICY | {"agent.name": "sac"},
    "dqn": OFF_POLICY | {"agent.name": "dqn", "env.id": "SteppingCoin-v0"},
    "recurrent with images": OFF_POLICY
    | RECURRENT
    | {
        "env.id": "distrl/Navigation-v0",
        "agent.network.convolutions": [[2, 8, 8]],
        "agent.batch_size": 4,
        "agent.replay_ratio": 0.5,
    },
    "ppo": ON_POLICY
    | {"agent.name": "ppo", "agent.rollout_steps": 128, "agent.batch_size": 128, "agent.capture": False},
    "sarsa": LINEAR | LEVELS | {"agent.name": "sarsa", "collect.workers": 2},
    "double-q": LINEAR | LEVELS | {"agent.name": "double-q"},
    "actor-critic": LINEAR | {"agent.name": "actor-critic"},
}
COUNTING = SMALL_DDPG | {"env.id": "toys:Counting", "replay.prioritised": True, "agent.n_step": 1}


class SteppingCoin(CoinBatch):
    """No built-in task has discrete actions."""

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.single_action_space = gym.spaces.MultiDiscrete([3, 3])

    def step(self, actions):
        return super().step(actions - 1)


gym.register("SteppingCoin-v0", CoinEnv, vector_entry_point=SteppingCoin)


def outcome(run):
    state = checkpoints_of(run).newest_state()
    counts = [run.summary[name] for name in ("steps", "episodes", "updates")]
    return counts, codec.encode(state["learning"])


def held_steps(run):
    """Each step in the newest checkpoint's replay as (instance, episode, step), with its priority."""
    checkpoints, config = checkpoints_of(run), load_config(run.path / "config.yaml")
    spaces, held = Spaces.of(Counting.observation_space, Counting.action_space), []
    for state in checkpoints.newest_replay():
        settings = config.replay.model_copy(update={"capacity": state["capacity"]})
        shard = Shard(settings, spaces, config.agent.demand(), 0)
        for name, _, _ in state["pages"]:
            shard.put_page(checkpoints.read_page(name))
        shard.set_state(state)
        chunk = shard.as_chunk(state["oldest"], state["store"]["end"])
        before, after = (chunk.observations["vector"][chunk.steps[link]] for link in ("before", "after"))
        assert np.array_equal(after - before, [[0, 0, 1]] * len(chunk))
        held += zip(map(tuple, before.tolist()), chunk.steps["priority"].tolist(), strict=True)
    return sorted(held)


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_gives_the_uninterrupted_result_bit_for_bit(kind, tmp_path):
    whole = distrl.train(KINDS[kind], {"stop.steps": 1200}, out=tmp_path / "whole", quiet=True)
    parts = distrl.train(KINDS[kind], {"stop.steps": 20}, out=tmp_path / "parts", quiet=True)
    for steps in (550, 1200):
        parts = distrl.resume(parts, {"stop.steps": steps}, quiet=True)
    assert whole.summary["updates"] > 0
    assert outcome(parts) == outcome(whole)


def test_checkpoints_along_the_way_change_nothing(tmp_path):
    often = {"stop.steps": 600, "checkpoint.every_seconds": 1e-6}
    plain = distrl.train(KINDS["td3"], {"stop.steps": 600}, out=tmp_path / "plain", quiet=True)
    saved = distrl.train(KINDS["td3"], often, out=tmp_path / "saved", quiet=True)
    assert outcome(saved) == outcome(plain)
    assert len(whole_checkpoints(saved)) == 2 < int(whole_checkpoints(saved)[-1].name)


@pytest.mark.parametrize(
    "change",
    [{"replay.shards": 3, "collect.workers": 5}, {"replay.shards": 1}, {"replay.capacity": 9000}, {}],
)
def test_every_step_and_priority_outlasts_another_shape(change, tmp_path):
    start = {"replay.shards": 2, "collect.workers": 2, "stop.steps": 600}
    run = distrl.train(COUNTING, start, out=tmp_path, quiet=True)
    before, updates = held_steps(run), run.summary["updates"]
    assert len(before) == run.summary["steps"]
    assert len({priority for _, priority in before}) > 10
    assert held_steps(distrl.resume(run, change, quiet=True)) == before
    run = distrl.resume(run, {"stop.steps": 1200}, quiet=True)
    assert len(held_steps(run)) == run.summary["steps"] >= 1200
    assert run.summary["updates"] - updates == pytest.approx(600 * 2 / 16, abs=20)  # No burst and no pause.


def test_only_new_steps_are_written_and_evicted_ones_are_deleted(tmp_path):
    def pages():
        return {page.name: page.stat() for page in tmp_path.glob("checkpoints/pages/*")}

    distrl.train(COUNTING, {"stop.steps": 1500, "replay.capacity": 2400}, out=tmp_path, quiet=True)
    ((first, written),) = pages().items()
    distrl.resume(tmp_path, {"stop.steps": 1600}, quiet=True)
    assert pages()[first].st_mtime_ns == written.st_mtime_ns
    assert 0 < sum(page.st_size for page in pages().values()) - written.st_size < written.st_size / 3
    for steps in (4000, 4100):
        distrl.resume(tmp_path, {"stop.steps": steps}, quiet=True)
    assert first not in pages()


def test_a_later_stop_does_not_raise_exploration_again(tmp_path):
    distrl.train(COUNTING, {"stop.steps": 400}, out=tmp_path, quiet=True)
    distrl.resume(tmp_path, {"stop.steps": 900}, quiet=True)
    amounts = [amount for _, amount in curves(tmp_path)["policy/exploration"]]
    assert amounts == sorted(amounts, reverse=True)


def test_another_environment_is_refused_and_the_run_kept(tmp_path):
    distrl.train(COUNTING, {"stop.steps": 100}, out=tmp_path, quiet=True)
    config = (tmp_path / "config.yaml").read_text()
    with pytest.raises(distrl.InputError, match="not the run's"):
        distrl.resume(tmp_path, {"env.id": "Pendulum-v1"}, quiet=True)
    assert (tmp_path / "config.yaml").read_text() == config


@pytest.fixture
def twice_saved(tmp_path):
    first = distrl.train(COUNTING, {"stop.steps": 300}, out=tmp_path, quiet=True)
    return first, distrl.resume(first, {"stop.steps": 600}, quiet=True)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGES = [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:100]), Path.unlink]


@pytest.mark.parametrize("damage", DAMAGES, ids=["flipped", "cut", "deleted"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(damage, twice_saved):
    first, second = twice_saved
    version = Snapshot.load(second.path / "latest.msgpack").version
    damage(newest := whole_checkpoints(second)[-1] / "state.msgpack")
    run = distrl.resume(second, {"stop.steps": 1}, quiet=True)
    assert str(newest) in (run.path / "train.log").read_text()
    assert run.summary["events"] == {"damaged_checkpoints": 1}
    assert run.summary["steps"] == first.summary["steps"] == len(held_steps(run))
    assert not newest.parent.exists()

    distrl.resume(run, {"stop.steps": 500}, quiet=True)
    versions = curves(run)["policy/version"]
    assert [step for step, _ in versions] == sorted(step for step, _ in versions)
    assert versions[-1][1] > version  # Those that the lost checkpoint had given out are not used again.


def test_a_damaged_page_costs_only_its_own_steps(twice_saved):
    first, second = twice_saved
    flip_a_bit(page := max(second.path.glob("checkpoints/pages/*")))
    run = distrl.resume(second, quiet=True)
    assert str(page) in (run.path / "train.log").read_text()
    assert run.summary["steps"] == second.summary["steps"]
    assert first.summary["steps"] - 4 <= len(held_steps(run)) <= first.summary["steps"]


@pytest.mark.parametrize(("harm", "events"), [(Path.unlink, {}), (flip_a_bit, {"damaged_checkpoints": 1})])
def test_weights_without_their_replay_are_used_with_the_replay_before(harm, events, twice_saved):
    first, second = twice_saved
    harm(whole_checkpoints(second)[-1] / "replay.msgpack")
    run = distrl.resume(second, quiet=True)
    assert (run.summary["updates"], run.summary["events"]) == (second.summary["updates"], events)
    assert len(held_steps(run)) == first.summary["steps"]


def test_a_run_with_no_sound_checkpoint_is_left_as_it_is(twice_saved):
    _, run = twice_saved
    for checkpoint in whole_checkpoints(run):
        flip_a_bit(checkpoint / "state.msgpack")
    with pytest.raises(distrl.InputError, match="every checkpoint"):
        distrl.resume(run, quiet=True)
    assert len(whole_checkpoints(run)) == 2


def test_curves_stay_in_order_when_another_process_began_in_the_same_second(tmp_path):
    with closing(TensorBoard(tmp_path, 0)) as board:
        board.scalars({"run/updates": 1}, 10)
    (first,) = tmp_path.iterdir()
    first.rename(tmp_path / f"events.out.tfevents.{int(time.time())}.~a-host-that-sorts-last")
    with closing(TensorBoard(tmp_path, 10)) as board:
        board.scalars({"run/updates": 2}, 20)
    assert curves(tmp_path)["run/updates"] == [(10, 1), (20, 2)]
