"""The physics that the soccer tasks share, seen through them."""

import numpy as np
import pytest


def test_velocity_changes_by_a_third_of_its_top_per_step(make):
    batch = make("Kick", 16)
    top = batch.action_space.high
    for command, thirds in [(top, 1), (top, 2), (top, 3), (top, 3), (0 * top, 2)]:
        batch.step(command)
        state = batch.get_state()
        velocities = np.stack([state["robot.vx"], state["robot.vy"], state["robot.turn_rate"]], axis=1)
        np.testing.assert_allclose(velocities, top * thirds / 3, rtol=1e-6)


def test_a_command_waits_for_the_next_step(make, arrange):
    batch = make("Dribbling", 3)
    arrange(batch, robot={"step_ticks": 12, "step_tick": [1, 2, 3]})
    batch.step(batch.action_space.high)
    np.testing.assert_allclose(batch.get_state()["robot.vx"], [0, 0, 100 / 3])


def test_step_lengths_first_foot_and_slip_are_drawn_as_stated(make):
    batch = make("Kick", 8000)
    before = batch.get_state()
    batch.step(np.tile([120, 0, 0], (8000, 1)))
    after = batch.get_state()
    lengths_ms, counts = np.unique(after["robot.episode_ticks"] * 20, return_counts=True)
    assert lengths_ms.tolist() == [180, 200, 220, 240]
    np.testing.assert_allclose(counts / 8000, 0.25, atol=0.02)
    assert after["robot.support"].mean() == pytest.approx(0, abs=0.04)

    walked = np.hypot(after["robot.x"] - before["robot.x"], after["robot.y"] - before["robot.y"])
    slip = walked / (40 * after["robot.episode_ticks"] * 0.02)
    assert (slip.mean(), slip.std()) == pytest.approx((1, 0.05), abs=0.002)


def test_the_ball_slows_steadily_and_stops(make, arrange):
    batch = make("Dribbling")
    arrange(batch, ball={"x": 0, "y": 0, "vx": 180, "vy": 240})
    for decision in range(1, 13):
        batch.step([[0, 0, 0]])
        state = batch.get_state()
        assert np.hypot(state["ball.vx"], state["ball.vy"]) == pytest.approx(
            max(300 - 30 * decision, 0), abs=1e-9
        )
    assert batch.scene(0).ball == pytest.approx((180, 240), rel=0.02)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("swinging", [True, False])
def test_a_foot_pushes_the_ball_as_its_gait_says(make, arrange, side, swinging):
    """A step of two ticks puts the first at the middle of the swing, where the foot is fastest."""
    count, speed = 2000, 120
    batch = make("Kick", count)
    robot = {"x": 0, "y": 0, "heading": 0, "vx": speed, "step_tick": 0, "step_ticks": 2}
    arrange(
        batch,
        robot=robot | {"support": -side if swinging else side},
        ball={"x": 145, "y": 50 * side, "vx": 0, "vy": 0},
    )
    terminated = batch.step(np.tile([speed, 0, 0], (count, 1)))[2]
    state = batch.get_state()
    assert terminated.all()
    if swinging:
        launch = 1.9 * np.pi * speed * state["robot.slip"]
        rolled = np.hypot(state["ball.x"] - 145, state["ball.y"] - 50 * side)
        np.testing.assert_allclose(rolled, launch**2 / (2 * 150), rtol=0.01)
        assert np.degrees(np.sqrt(np.mean(state["shot.angle"] ** 2))) == pytest.approx(3, rel=0.06)
    else:
        np.testing.assert_allclose(state["ball.x"], 145 + speed * 0.02 * state["robot.slip"])
        assert not state["shot.angle"].any()


def test_the_chosen_foot_changes_only_when_the_ball_is_well_across(make, arrange):
    batch = make("Dribbling", 4)
    ball_y = np.array([-20, -30, 20, 30])
    arrange(
        batch,
        robot={"x": 0, "y": 0, "heading": 0},
        ball={"x": 400, "y": ball_y},
        approach={"side": [1, 1, -1, -1]},
    )
    rho, gamma, phi = batch.step(np.zeros((4, 3)))[0].T
    across = ball_y - np.array([50, -50, -50, 50])
    np.testing.assert_allclose(rho, np.hypot(400, across), rtol=1e-6)
    np.testing.assert_allclose(gamma, np.arctan2(across, 400), rtol=1e-6)
    np.testing.assert_allclose(phi, np.arctan2(-ball_y, 1600) - gamma, rtol=1e-5)
