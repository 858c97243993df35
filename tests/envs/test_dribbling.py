import gymnasium
import numpy as np
import pytest

LIMIT = np.radians(20)


def proportional(observations):
    _, gamma, phi = observations.T
    return np.stack([100 - 130 * (abs(gamma) + abs(phi)), -150 * phi, 2 * gamma], axis=1)


def test_starts_fill_their_ranges(make):
    state = make("Dribbling", 4000).get_state()
    assert (state["ball.x"] == -2600).all()
    assert not state["ball.y"].any()
    to_ball = (-2600 - state["robot.x"]) - 1j * state["robot.y"]
    gamma = np.angle(to_ball * np.exp(-1j * state["robot.heading"]), deg=True)
    shares = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(abs(to_ball), shares), 200 + 400 * shares, atol=10)
    for angles in (gamma, np.angle(to_ball, deg=True)):
        np.testing.assert_allclose(np.quantile(angles, shares), 180 * shares - 90, atol=5)


def test_walking_straight_never_succeeds(make, play):
    results = play(make("Dribbling", 300), [100, 0, 0])
    assert not results["success"].any()
    assert (results["last_reward"] == -100).all()


def test_a_proportional_controller_arrives_with_many_faults(make, play):
    results = play(make("Dribbling", 300), proportional)
    assert results["success"].mean() > 0.98
    assert results["v_avg"].mean() == pytest.approx(0.79, abs=0.05)
    assert results["fault_rate"].mean() == pytest.approx(0.42, abs=0.06)


def test_standing_still_is_cut_off_after_200_seconds(make, play):
    results = play(make("Dribbling", 2), [0, 0, 0])
    assert results["truncated"].all()
    assert (results["length"] == 1000).all()


def test_the_ball_ends_the_episode_near_the_target_or_off_the_field(make, arrange):
    batch = make("Dribbling", 4)
    arrange(batch, ball={"x": [1490, 1510, 0, 4510], "y": [0, 0, -3010, 0]})
    _, rewards, terminated, _, info = batch.step(np.zeros((4, 3)))
    assert terminated.tolist() == [False, True, True, True]
    assert info["success"].tolist() == [0, 1, 0, 0]
    assert (rewards == -100).tolist() == [False, False, True, True]


@pytest.mark.parametrize("penalty", [0, 3])
def test_rewards_follow_the_equations(make, penalty):
    batch = make("Dribbling", 64, fault_penalty=penalty)
    observations, _ = batch.reset(seed=0)
    rng = np.random.default_rng(0)
    faults = []
    for _ in range(100):
        actions = proportional(observations) + rng.normal(0, [20, 5, 0.1], (64, 3))
        observations, rewards, _, _, info = batch.step(actions)
        rho, gamma, phi = abs(observations).T
        vx = actions[:, 0].clip(0, 100)
        fault = (rho > 600) | (gamma > LIMIT) | (phi > LIMIT)
        faults.append(fault)

        s = 5 * (1 - vx / 100)
        in_fault = -rho / 800 - (gamma + phi) / 0.4 - s * (2 - np.cos(phi)) * (2 - np.cos(gamma))
        np.testing.assert_allclose(rewards, np.where(fault, in_fault - penalty, -s), atol=1e-4)

        p, g = phi / np.radians(150), gamma / np.radians(120)
        parts = [
            np.where(fault | (vx < 90), -rho / 800 - g - p - (1 - vx / 100), 1),
            np.where(phi > LIMIT, -1 - p, 2 - p),
            np.where((phi > LIMIT) | (gamma > LIMIT), -1 - p - g, 2 - p - g),
        ]
        np.testing.assert_allclose(info["reward_vector"].T, np.array(parts) - penalty * fault, atol=1e-4)
    assert 0.2 < np.mean(faults) < 0.8


def test_metrics_are_means_over_decisions_whatever_the_penalty():
    env = gymnasium.make("distrl/Dribbling-v0", fault_penalty=5).unwrapped
    observation, _ = env.reset(seed=1)
    speeds, faults, terminated = [], [], False
    while not terminated:
        observation, _, terminated, _, info = env.step(proportional(observation[None])[0])
        x, y, heading = env.scene().robot
        speeds.append(env.batch.get_state()["robot.vx"][0] * np.cos(np.arctan2(-y, 2000 - x) - heading))
        faults.append((abs(observation) > [600, LIMIT, LIMIT]).any())
    assert info["v_avg"] == pytest.approx(np.mean(speeds) / 100)
    assert info["fault_rate"] == pytest.approx(np.mean(faults))
