import pickle
from contextlib import closing

import numpy as np
import pytest
from policies import snapshot_for

from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.evaluator import Evaluator
from distrl.acting.simulator import make_simulator
from distrl.core.chunk import Chunk
from distrl.core.errors import RunError
from distrl.core.snapshot import Exploration


def collect(env_id, steps, envs=2, exploration=None, chunks=1, **settings):
    factory = EnvFactory(EnvSettings(env_id, **settings))
    with closing(Collector(CollectorPlan(factory, envs, seed=0))) as collector:
        snapshot = snapshot_for(factory, exploration)
        results = [collector.step(snapshot, steps) for _ in range(chunks)]
    episodes = [episode for _, report in results for episode in report.episodes]
    return Chunk.join([pickle.loads(pickle.dumps(chunk)) for chunk, _ in results]), episodes


@pytest.mark.parametrize(("steps", "chunks"), [(40, 1), (2, 20), (10, 4)])
@pytest.mark.parametrize("isolate", [False, True])
def test_every_step_is_recorded_once_with_its_true_ending(steps, chunks, isolate):
    chunk, episodes = collect("toys:Counting", steps, chunks=chunks, isolate=isolate)
    before, after = (chunk.observations["vector"][chunk.steps[name]] for name in ("before", "after"))
    expected = [
        [instance, episode, step] for episode in range(4) for step in range(5) for instance in range(2)
    ]
    assert before.tolist() == expected
    assert (after - before == [0, 0, 1]).all()  # No reset is stored as a transition.
    is_last, is_odd = after[:, 2] == 5, after[:, 1] % 2 == 1
    assert (chunk.steps["terminated"] == is_last & is_odd).all()
    assert (chunk.steps["truncated"] == is_last & ~is_odd).all()
    assert (chunk.steps["first"] == (before[:, 2] == 0)).all()
    assert ((chunk.successors() < 0) == is_last).all()
    assert episodes == [{"return": 15, "length": 5}] * 8


def test_a_chunk_holds_each_observation_once():
    chunk, _ = collect("toys:Counting", 40)
    assert len(np.unique(chunk.observations["vector"], axis=0)) == chunk.rows == 48


@pytest.mark.parametrize(
    "exploration", [Exploration(warming_up=True), Exploration("gaussian", 1), Exploration("ou", 1)]
)
def test_recorded_actions_are_the_executed_ones_in_policy_units(exploration):
    chunk, _ = collect("toys:Aim", 200, exploration=exploration)
    action, target = chunk.steps["action"][:, 0], chunk.observations["vector"][chunk.steps["before"], 0]
    assert -1 <= action.min() < -0.9 and 0.9 < action.max() <= 1
    np.testing.assert_allclose(chunk.steps["reward"], -4 * abs(action - target), atol=1e-5)


def test_ornstein_uhlenbeck_noise_lingers_and_gaussian_noise_does_not():
    def correlation(kind):
        chunk, _ = collect("toys:Steady", 2000, 1, Exploration(kind, 0.05, theta=0.15), kwargs={"limit": 0})
        return np.corrcoef(chunk.steps["action"][1:, 0], chunk.steps["action"][:-1, 0])[0, 1]

    assert correlation("ou") == pytest.approx(0.85, abs=0.05)
    assert correlation("gaussian") == pytest.approx(0, abs=0.08)


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)toys:Faulty failed in step.*toys\.py.*the gearbox jammed"),
        ("nan-observation", "toys:Faulty returned a NaN or infinite observation"),
        ("nan-reward", "toys:Faulty returned a NaN or infinite reward"),
    ],
)
def test_a_faulty_environment_is_named(fault, message, isolate):
    with pytest.raises(RunError, match=message):
        collect("toys:Faulty", 100, envs=1, kwargs={"fault": fault}, isolate=isolate)


def test_an_isolated_environment_that_dies_is_named():
    with pytest.raises(RunError, match="toys:Faulty ended with 3"):
        collect("toys:Faulty", 100, envs=1, kwargs={"fault": "exit"}, isolate=True)


def test_a_repeated_action_sums_rewards_and_stops_at_the_episodes_end():
    chunk, _ = collect("toys:Counting", 4, envs=1, action_repeat=3)
    assert chunk.steps["reward"].tolist() == [1 + 2 + 3, 4 + 5] * 2


def test_a_batch_repeats_actions_as_single_steps_would():
    plain, repeated = (
        make_simulator(EnvFactory(EnvSettings("distrl/Coin-v0", action_repeat=n)), 32) for n in (1, 25)
    )
    plain.reset(0), repeated.reset(0)
    actions = np.ones((32, 2), np.float32)
    outcome, total, playing = repeated.step(actions), np.zeros(32), np.ones(32, bool)
    for _ in range(25):
        single = plain.step(actions)
        total += single.steps["reward"] * playing
        ending = playing & single.ended
        assert (outcome.observations["vector"][ending] == single.observations["vector"][ending]).all()
        playing &= ~ending
    assert 0 < playing.sum() < 32 and (outcome.ended == ~playing).all()
    np.testing.assert_allclose(outcome.steps["reward"], total, atol=1e-5)


def test_evaluation_does_not_favour_short_episodes():
    factory = EnvFactory(EnvSettings("odd_envs:Uneven"))
    with closing(Evaluator(factory, envs=2)) as evaluator:
        evaluator.begin(snapshot_for(factory), episodes=2, seed=0)
        assert evaluator.advance()["length_mean"] == (1 + 21) / 2


@pytest.mark.parametrize("isolate", [False, True])
def test_evaluation_steps_only_the_episodes_that_it_scores(isolate, tmp_path):
    log = tmp_path / "steps"
    factory = EnvFactory(EnvSettings("odd_envs:Logged", {"log": str(log)}, isolate=isolate))
    with closing(Evaluator(factory, envs=2)) as evaluator:
        for evaluations in (1, 2):
            evaluator.begin(snapshot_for(EnvFactory(EnvSettings("odd_envs:Uneven"))), episodes=3, seed=0)
            assert evaluator.advance()["length_mean"] == pytest.approx((1 + 1 + 21) / 3)
            assert len(log.read_text()) == evaluations * (1 + 1 + 21)
