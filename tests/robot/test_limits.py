"""What no learner can make a robot do."""

import math

import gymnasium as gym
import numpy as np
import pytest
from robot_rig import SPACES, constant_policy

from distrl import InputError, RunError
from distrl.robot import Options, Robot, Spaces
from distrl.robot.pilot import Pilot

CHOICES = Spaces.of(gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(4))


def decisions(snapshot, count=400, **options):
    pilot = Pilot(snapshot.spaces, Options(seed=0, **options))
    pilot.offer(snapshot)
    pilot.begin_episode(None)
    return [pilot.decide(snapshot.spaces.observations.zeros(1)) for _ in range(count)]


def actions(snapshot, **options):
    return np.array([decision["action"][0, 0] for decision in decisions(snapshot, **options)])


@pytest.mark.parametrize("kind", ["gaussian", "ou", "epsilon", "policy"])
def test_noise_and_change_stay_within_the_default_limits(kind):
    wild = constant_policy([0.1, 2.0], head="gaussian", kind=kind, amount=50.0)
    taken = actions(wild)
    assert np.abs(taken - 0.1).max() == pytest.approx(0.3)
    assert np.abs(np.diff(taken, prepend=0)).max() == pytest.approx(0.5)
    assert np.ptp(actions(wild, max_noise=math.inf, max_change=math.inf)) > 1.9


def test_there_is_no_random_warm_up():
    assert set(actions(constant_policy(0.25, warming_up=True))) == {0.25}


@pytest.mark.parametrize("kind", ["epsilon", "softmax", "policy"])
def test_only_a_share_of_choices_leave_the_best(kind):
    uniform = constant_policy([0, 0, 1e-3, 0], CHOICES, head="scores", kind=kind, amount=1.0, warming_up=True)
    assert 0.25 < np.mean(actions(uniform) != 2) <= 0.3
    assert set(actions(uniform, max_noise=0)) == {2}
    assert np.mean(actions(uniform, max_noise=1) != 2) > 0.65


def test_limited_action_keeps_the_probability_of_its_sample():
    drawn = decisions(constant_policy([0.0, math.log(0.6)], head="gaussian", kind="policy"))
    action, sample, log_probability = (
        np.ravel([decision[name] for decision in drawn]) for name in ("action", "sample", "log_probability")
    )
    assert np.mean(action != sample) > 0.5
    expected = -0.5 * (sample / 0.6) ** 2 - math.log(0.6 * math.sqrt(2 * math.pi))
    assert log_probability == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("own_limit", "expected"), [(0.5, 0.25), (0.125, 0.125), (math.inf, 0.25)])
def test_tighter_of_the_stored_and_the_own_change_limit_applies(own_limit, expected):
    snapshot = constant_policy(1.0, SPACES.with_control(0.25, None))
    assert actions(snapshot, count=2, max_change=own_limit).tolist() == [expected, 2 * expected]


@pytest.fixture
def saved(tmp_path):
    def robot(snapshot, **options):
        snapshot.save(tmp_path / "policy.msgpack")
        return Robot(snapshot.spaces, policy=tmp_path, options=Options(**options))

    return robot


def test_a_saved_policy_ramps_up_from_rest_within_lopsided_bounds_and_does_not_explore(saved):
    spaces = Spaces.of(gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(2, 10, (1,)))
    with saved(constant_policy(100.0, spaces, kind="gaussian", amount=1.0)) as robot:
        assert [robot.step([0])[0] for _ in range(6)] == [4, 6, 8, 10, 10, 10]
        assert robot.step([0], terminated=True) is None
        assert robot.step([0], info={"executed_action": [7]})[0] == 9
        assert robot.step([0], info={"executed_action": [3]})[0] == 5


@pytest.mark.parametrize(
    "outcome",
    [
        ([0, np.nan, 0], 0),
        ([0, 0], 0),
        ([0, 0, 0], np.inf),
        ([0, 0, 0], 0, False, False, {"executed_action": [np.nan]}),
        ([0, 0, 0], 0, False, False, {"reward_vector": [np.nan]}),
    ],
)
def test_a_bad_outcome_stops_the_robot_for_good(saved, outcome):
    robot = saved(constant_policy())
    assert robot.step([0, 0, 0]) is not None
    assert robot.step(*outcome) is None
    assert robot.step([0, 0, 0]) is None
    assert robot.state == "failed"
    with pytest.raises(RunError, match="the robot was stopped"):
        robot.close()


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_policy_that_overflows_gives_no_action(saved):
    snapshot = constant_policy()
    snapshot.model.weights["out.weight"][:] = 3e38
    robot = saved(snapshot)
    assert robot.step([9, 9, 9]) is None
    with pytest.raises(RunError, match="non-finite"):
        robot.close()


def test_unfit_policies_are_refused():
    pilot = Pilot(SPACES, Options())
    with pytest.raises(InputError, match="not finite"):
        pilot.offer(constant_policy(np.nan))
    with pytest.raises(InputError, match="not for this robot"):
        pilot.offer(constant_policy([0] * 4, CHOICES, head="scores"))
    assert not pilot.has_policy


@pytest.mark.parametrize(("between_episodes", "second"), [(False, -0.125), (True, 0.125)])
def test_when_new_weights_take_over(between_episodes, second):
    pilot, observation = (
        Pilot(SPACES, Options(swap_between_episodes=between_episodes)),
        SPACES.observations.zeros(1),
    )
    pilot.offer(constant_policy(0.125))
    pilot.begin_episode(None)
    pilot.offer(constant_policy(-0.125))
    assert pilot.decide(observation)["action"] == second
    pilot.begin_episode(None)
    assert pilot.decide(observation)["action"] == -0.125
