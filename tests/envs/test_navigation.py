import numpy as np
import pytest

from distrl.envs.segmenter import BLACK, GREEN, OTHER, WHITE

OUT_OF_THE_WAY = 50_000


def places(state, name):
    return state[f"{name}.x"] + 1j * state[f"{name}.y"]


def gaps(crowd):
    first, second = np.triu_indices(crowd.shape[1], 1)
    return abs(crowd[:, first] - crowd[:, second])


def head_for_target(observations):
    return 2 * observations["goal"][:, 1:2]


def trace_rays(scene):
    """The camera's image by brute force: every ray against the ground and every robot, nearest hit first."""
    up, left = np.meshgrid(
        np.linspace(59, -59, 60) / 60 * np.tan(np.radians(47.6 / 2)),
        np.linspace(79, -79, 80) / 80 * np.tan(np.radians(60.9 / 2)),
        indexing="ij",
    )
    pitched = (1 + 1j * up) * np.exp(-1j * np.radians(20))
    ray = (pitched.real + 1j * left) * np.exp(1j * (scene.robot.heading + scene.camera_pan))
    rise, eye = pitched.imag, complex(*scene.robot[:2])

    ground = eye + ray * 500 / -rise
    x, y = abs(ground.real), abs(ground.imag)
    lines = (x >= 4475) | (y >= 2975) | (x <= 25) | (abs(abs(ground) - 750) <= 25)
    image = np.where(lines & (x <= 4525) & (y <= 3025), WHITE, GREEN)
    image[(rise >= 0) | (x > 5200) | (y > 3700)] = OTHER

    nearest = np.full(image.shape, np.inf)
    for other in scene.others:
        axis = (complex(*other[:2]) - eye) / ray
        half_chord_squared = (150 / abs(ray)) ** 2 - axis.imag**2
        depth = axis.real - np.sqrt(abs(half_chord_squared))
        height = 500 + depth * rise
        hit = (half_chord_squared >= 0) & (depth > 0) & (depth < nearest) & (height >= 0) & (height <= 570)
        bands = [(height >= 100) & (height <= 140), (height >= 280) & (height <= 420)]
        image[hit], nearest[hit] = np.select(bands, [BLACK, OTHER], WHITE)[hit], depth[hit]
    return image


def test_the_camera_agrees_with_brute_force_ray_tracing(make):
    batch = make("Navigation", 40, obstacles="moving")
    batch.action_space.seed(0)
    seen = set()
    for step in range(101):
        actions = batch.action_space.sample()
        actions[:, 0] = 100
        observations, _, terminated, _, _ = batch.step(actions)
        for index in np.flatnonzero(terminated | (step % 50 == 0)):
            np.testing.assert_array_equal(observations["image"][index], trace_rays(batch.scene(index)))
            seen.update(np.unique(observations["image"][index]))
        batch.reset(options={"reset_mask": terminated})
    assert seen == {GREEN, WHITE, BLACK, OTHER}


def test_a_robot_on_the_left_shows_on_the_left_until_the_head_turns_to_it(make, arrange):
    batch = make("Navigation", 2)
    crowd = {"x": [1000] + [OUT_OF_THE_WAY] * 8, "y": 400}
    arrange(batch, robot={"x": 0, "y": 0, "heading": 0}, crowd=crowd)
    images = batch.step([[0, 0, 0, 0], [0, 0, 0, np.arctan(0.4)]])[0]["image"]
    ahead, turned = (np.nonzero(image == BLACK)[1].mean() for image in images)
    assert ahead < 20
    assert turned == pytest.approx(39.5)


def test_starts_keep_their_distances(make):
    batch = make("Navigation", 1000)
    distance, bearing, pan = batch.reset(seed=0)[0]["goal"].T
    state = batch.get_state()
    start, target, crowd = (places(state, name) for name in ("robot", "target", "crowd"))
    assert 3000 <= distance.min() < distance.max() <= 6000
    assert 1.5 < abs(bearing).max() <= np.pi / 2
    assert not pan.any()
    assert crowd.shape == (1000, 9)
    assert gaps(crowd).min() > 400
    for end in (start, target):
        assert 3900 < abs(end.real).max() <= 4000
        assert 2400 < abs(end.imag).max() <= 2500
        assert abs(crowd - end[:, None]).min() > 700
    on_path = (crowd[:, :2].T - start) / (target - start)
    assert 0.25 <= on_path.real.min() < on_path.real.max() <= 0.75
    assert 390 < abs(on_path.imag * distance).max() <= 400


def test_blind_steering_rarely_arrives(make, play):
    results = play(make("Navigation", 200, model="basic"), head_for_target)
    assert 0 < results["success"].mean() < 0.08
    assert results["v_avg"].mean() > 0.9


@pytest.mark.parametrize(
    ("model", "action", "taken_up"),
    [
        ("basic", [0.1], [100, 0, 0.1, 0]),
        ("pan", [0.1, -1], [100, 0, 0.1, -1]),
        ("extended", [50, -20, 0.1, 1], [50, -20, 0.1, 1]),
    ],
)
def test_each_model_commands_its_own_part(make, model, action, taken_up):
    batch = make("Navigation", model=model)
    for _ in range(5):
        goal = batch.step([action])[0]["goal"][0]
    state = batch.get_state()
    assert [state[name][0] for name in ("robot.vx", "robot.vy", "robot.turn_rate", "pan")] == pytest.approx(
        taken_up
    )
    assert goal[2:].tolist() == ([] if model == "basic" else taken_up[3:])


def test_the_head_turns_at_two_radians_a_second_up_to_its_stop(make):
    batch = make("Navigation")
    pans = [batch.step([[0, 0, 0, 3]])[0]["goal"][0, 2] for _ in range(5)]
    assert pans == pytest.approx([0.4, 0.8, 1.2, np.pi / 2, np.pi / 2])


def test_rewards_follow_the_equations(make):
    plain, penalised = make("Navigation", 16), make("Navigation", 16, reward="penalty")
    plain.action_space.seed(0)
    for _ in range(10):
        actions = plain.action_space.sample()
        observations, rewards, *_ = plain.step(actions)
        progress = plain.get_state()["robot.vx"] * np.cos(observations["goal"][:, 1]) / 100
        np.testing.assert_allclose(rewards, progress, atol=1e-6)
        np.testing.assert_allclose(penalised.step(actions)[1], progress - 1, atol=1e-6)


@pytest.mark.parametrize(("options", "penalty"), [({}, 200), ({"collision_penalty": 7}, 7)])
def test_arriving_colliding_and_leaving_end_the_episode(make, arrange, options, penalty):
    batch = make("Navigation", 5, reward="penalty", **options)
    arrange(
        batch,
        robot={"x": [1690, 1710, -1690, -1710, 4510], "y": 0},
        target={"x": 2000, "y": 0},
        crowd={"x": [-2000] + [OUT_OF_THE_WAY] * 8, "y": 0},
    )
    _, rewards, terminated, _, info = batch.step(np.zeros((5, 4)))
    assert terminated.tolist() == [False, True, False, True, True]
    assert info["success"].tolist() == [0, 1, 0, 0, 0]
    assert rewards.tolist() == [-1, -1, -1, -penalty, -penalty]


def test_static_obstacles_stand_until_time_is_up(make, play):
    batch = make("Navigation")
    before = batch.scene(0).others
    results = play(batch, [0, 0, 0, 0])
    assert (results["truncated"][0], results["length"][0]) == (1, 1000)
    assert batch.scene(0).others == before


def test_moving_obstacles_walk_to_goal_after_goal_without_touching(make):
    batch = make("Navigation", 8, obstacles="moving")
    first = batch.get_state()
    path = [places(first, "crowd")]
    for _ in range(1000):
        batch.step(np.zeros((8, 4)))
        path.append(places(batch.get_state(), "crowd"))
    speeds = abs(np.diff(path, axis=0)) / 0.2
    assert 55 < speeds.mean() < speeds.max() <= 60 + 1e-6
    assert gaps(np.concatenate(path)).min() > 300
    assert (batch.get_state()["crowd.goal_x"] != first["crowd.goal_x"]).mean() > 0.9
