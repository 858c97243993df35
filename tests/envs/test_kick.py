import numpy as np
import pytest

both_models = pytest.mark.parametrize("model", ["extended", "basic"])


def test_starts_face_the_ball_from_a_metre(make):
    batch = make("Kick", 2000)
    rho, gamma, phi, _ = batch.reset(seed=0)[0].T
    state = batch.get_state()
    np.testing.assert_allclose(np.hypot(state["robot.x"] - 3000, state["robot.y"]), 1000)
    assert (rho == 800).all()
    np.testing.assert_allclose(gamma, 0, atol=1e-6)
    np.testing.assert_allclose(np.degrees(np.quantile(phi, [0, 0.5, 1])), [-45, 0, 45], atol=2)


def test_the_extended_model_sees_the_coming_support_foot(make):
    batch = make("Kick", 16)
    observations, _ = batch.reset(seed=0)
    for _ in range(5):
        announced = observations[:, 3]
        observations = batch.step(batch.action_space.high)[0]
        np.testing.assert_array_equal(batch.get_state()["robot.support"], announced)
        np.testing.assert_array_equal(observations[:, 3], -announced)


@both_models
def test_walking_straight_hits_the_ball_and_next_to_never_scores(make, play, model):
    results = play(make("Kick", 5000, model=model), [120, 0, 0])
    assert (results["last_reward"] > 0).all()
    # A lucky slip and bounce send in about one ball in 3,000.
    assert results["success"].mean() < 0.002


def test_aiming_a_foot_at_the_ball_scores_some_goals(make, play):
    def aim(observations):
        _, gamma, phi = observations.T
        return np.stack([np.full_like(phi, 120), -300 * phi, 3 * gamma], axis=1)

    assert 0.02 < play(make("Kick", 500, model="basic"), aim)["success"].mean() < 0.5


@both_models
def test_without_a_hit_both_errors_are_one(make, play, model):
    idle = play(make("Kick", 8, model=model), [0, 0, 0])
    assert idle["truncated"].all()
    # A walking step lasts 210 ms on average.
    assert idle["length"] == pytest.approx(1000 if model == "basic" else 200 / 0.21, rel=0.015)
    astray = play(make("Kick", 8, model=model), [0, 70, 0])
    assert (astray["last_reward"] == -100).all()
    for results in (idle, astray):
        assert (results["distance_error"] == 1).all()
        assert (results["angle_error"] == 1).all()


def test_the_reward_before_a_hit_follows_the_equation(make):
    batch = make("Kick", 32)
    batch.action_space.seed(0)
    for _ in range(20):
        observations, rewards, *_ = batch.step(batch.action_space.sample())
        shares = abs(observations[:, :3]) / [800, np.radians(70), np.radians(90)]
        np.testing.assert_allclose(rewards, -shares.sum(axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("speed", "degrees", "goal"), [(720, 0, True), (900, -25, True), (900, 28, False), (500, 10, False)]
)
def test_a_shot_is_judged_by_where_it_rolls(make, arrange, speed, degrees, goal):
    """The ball overlaps the standing robot's left foot while it rolls away, so the foot adds nothing."""
    batch = make("Kick", model="basic")
    angle = np.radians(degrees)
    arrange(
        batch,
        robot={"x": 2880, "y": -50, "heading": 0},
        ball={"vx": speed * np.cos(angle), "vy": speed * np.sin(angle)},
    )
    _, rewards, terminated, _, info = batch.step([[0, 0, 0]])
    shortfall = max(1500 - speed**2 / 300 * np.cos(angle), 0)
    assert terminated[0]
    assert info["success"][0] == goal
    assert info["distance_error"][0] == pytest.approx(shortfall / 1500, abs=0.01)
    assert info["angle_error"][0] == pytest.approx(abs(angle) / np.arctan(0.5))
    assert rewards[0] == pytest.approx(50 * np.exp(-shortfall / 300 - abs(degrees) / 14), rel=0.05)
