import numpy as np
import pytest

from distrl.envs.coin.arena import Outcome
from distrl.envs.coin.drawing import FLOORS


def steer(observations):
    ahead, left = observations[:, 0], observations[:, 1]
    return np.stack([ahead - left, ahead + left], axis=1)


@pytest.mark.parametrize(("coin", "spread"), [("centre", 0), ("random", 4)])
def test_starts_are_clear_of_the_coin(make, coin, spread):
    observations, _ = make("Coin", 2000, coin=coin).reset(seed=0)
    direction, distance, position = observations[:, :2], observations[:, 2:3], observations[:, 3:]
    np.testing.assert_allclose(np.linalg.norm(direction, axis=1), 1, rtol=1e-6)
    assert 1.5 <= distance.min() < 1.55
    assert 4.45 < abs(position).max() <= 4.5
    assert abs(position + direction * distance).max() == pytest.approx(spread, abs=0.02)


@pytest.mark.parametrize("coin", ["centre", "random"])
@pytest.mark.parametrize(
    ("drive", "controller"), [("holonomic", lambda o: o[:, :2]), ("differential", steer)]
)
def test_heading_for_the_coin_always_succeeds(make, play, coin, drive, controller):
    results = play(make("Coin", 100, coin=coin, drive=drive), controller)
    assert results["success"].all()
    assert (results["last_reward"] == 1).all()


def test_rewards_and_endings(make, arrange):
    batch = make("Coin", 5)
    arrange(batch, x=[2, 2, 2, 0.55, 4.95], y=0)
    observations, rewards, terminated, _, info = batch.step([[-1, 0], [1, 0], [0, 0], [-1, 0], [1, 0]])
    np.testing.assert_allclose(observations[:, 3], [1.9, 2.1, 2, 0.45, 5.05], rtol=1e-6)
    np.testing.assert_allclose(rewards, [0.01, -0.01, 0, 1, -1])
    assert terminated.tolist() == [False, False, False, True, True]
    assert info["success"].tolist() == [0, 0, 0, 1, 0]


def test_standing_still_is_cut_off_after_500_steps(make, play):
    results = play(make("Coin"), [0, 0])
    assert (results["truncated"][0], results["length"][0], results["success"][0]) == (1, 500, 0)


def test_wheels_drive_and_turn_the_robot(make, arrange):
    batch = make("Coin", 2, drive="differential")
    arrange(batch, x=0, y=-2, heading=np.pi / 2)
    observations = batch.step([[1, 1], [-1, 1]])[0]
    expected = [[1, 0, 1.9, 0, -1.9], [np.cos(0.4), -np.sin(0.4), 2, 0, -2]]
    np.testing.assert_allclose(observations, expected, atol=1e-6)


def test_the_grid_colours_nine_arenas_by_outcome_for_a_while(make, arrange):
    def floors():
        picture = batch.render()
        corners = (np.arange(3) + 0.15) * len(picture) / 3
        return [tuple(picture[int(y), int(x)]) for y in corners for x in corners]

    batch = make("Coin", 12)
    arrange(batch, x=[-0.55, 4.95] + [2] * 10, y=0)
    terminated = batch.step(np.tile([1, 0], (12, 1)))[2]
    batch.reset(options={"reset_mask": terminated})
    assert floors() == [FLOORS[Outcome.SUCCESS], FLOORS[Outcome.FALL]] + [FLOORS[Outcome.RUNNING]] * 7
    for _ in range(10):
        batch.step(np.zeros((12, 2)))
    assert floors() == [FLOORS[Outcome.RUNNING]] * 9
