import io
import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from commands import curves
from PIL import Image, ImageSequence
from shows import QUICK, lamp_frame, untrained_policy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import distrl
from distrl.acting.env_factory import EnvFactory
from distrl.acting.evaluator import Evaluator
from distrl.envs.coin.drawing import BACKGROUND
from distrl.envs.soccer.drawing import ORANGE, SKY
from distrl.report import rollout_picture
from distrl.report.curves import band, read_groups
from distrl.report.episode_plot import play
from distrl.report.events import event_files, read_curves
from distrl.report.gif import Gif
from distrl.report.tensorboard import TensorBoard
from distrl.runtime import evaluation
from distrl.runtime.scoring import open_policy


def frames_of(gif):
    with Image.open(gif) as image:
        return [(np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(image)]


def test_a_gif_holds_its_frames_exactly():
    rng, gif, frames = np.random.default_rng(0), Gif(), [np.zeros((12, 17, 3), np.uint8)]
    for share in (1, 0, 0.5, 0.01, 0, 1):
        changes = rng.random((12, 17, 1)) < share
        frames.append(np.where(changes, rng.integers(256, size=(12, 17, 3), dtype=np.uint8), frames[-1]))
    for frame in frames:
        gif.add(frame, 30)
    np.testing.assert_array_equal([frame for frame, _ in frames_of(io.BytesIO(gif.to_bytes()))], frames)


@pytest.mark.parametrize("env_id", ["shows:Lamp", "shows:lit_lamp"])
def test_a_recording_shows_every_step_and_the_last(command, env_id):
    policy = untrained_policy(Path("lamp.msgpack"), env_id)
    assert command("record", policy, f"env.id={env_id}", "--fps", 10)[0] == 0
    frames, durations = zip(*frames_of("lamp.gif"), strict=True)
    np.testing.assert_array_equal(frames, [lamp_frame(step) for step in range(6)])
    assert durations == (100,) * 5 + (1000,)


def test_a_fast_environment_is_recorded_in_real_time(command):
    policy = untrained_policy(Path("lamp.msgpack"), "shows:Lamp", length=1000)
    command("record", policy, "env.id=shows:Lamp", "--max-episode-steps", 20, "--width", 30)
    frames, durations = zip(*frames_of("lamp.gif"), strict=True)
    assert durations == (20,) * 10 + (1000,)
    assert frames[0].shape == (10, 30, 3)


def test_recording_says_when_nothing_renders(command):
    status, output = command("record", untrained_policy(Path("aim.msgpack"), "toys:Aim"), "env.id=toys:Aim")
    assert status == 2
    assert "does not render" in output
    assert not Path("aim.gif").exists()


def test_coin_is_recorded_in_nine_arenas(command):
    command("record", untrained_policy(Path("coin.msgpack"), "distrl/Coin-v0"), "--max-episode-steps", 2)
    floor = (np.abs(frames_of("coin.gif")[0][0].astype(int) - BACKGROUND) > 20).any(axis=2)
    assert np.count_nonzero(np.diff(floor[60])) == np.count_nonzero(np.diff(floor[:, 60])) == 2 * 3


def test_a_trace_is_one_episode_in_the_environments_units(tmp_path):
    policy = untrained_policy(tmp_path / "policy.msgpack", "toys:Counting")
    trace, _ = play(*open_policy(policy, {"env.id": "toys:Counting"}), 0, 100)
    assert trace.observation_series()["observation[2]"].tolist() == [0, 1, 2, 3, 4, 5]
    assert trace.rewards == [1, 2, 3, 4, 5]
    policy = untrained_policy(policy, "toys:Aim")
    trace, _ = play(*open_policy(policy, {"env.id": "toys:Aim"}), 0, 100)
    assert trace.action_series()["action[0]"] == distrl.load_policy(policy).act(trace.vectors[0])


@pytest.mark.parametrize(
    ("task", "options", "colours"),
    [
        ("Dribbling", {"max_episode_steps": 40}, [SKY, ORANGE]),
        ("Kick", {}, [SKY, ORANGE]),
        ("Kick", {"model": "basic"}, [SKY, ORANGE]),
        ("Navigation", {"obstacles": "moving"}, [SKY]),
        ("Navigation", {"model": "basic"}, [SKY]),
        ("Coin", {"coin": "random"}, []),
    ],
)
def test_built_in_tasks_have_paths_and_named_series(tmp_path, task, options, colours):
    policy = untrained_policy(tmp_path / "policy.msgpack", f"distrl/{task}-v0", **options)
    trace, _ = play(*open_policy(policy), 0, 40)
    assert not any("[" in name for name in trace.observation_series() | trace.action_series())
    picture = trace.paths()
    assert all((picture == colour).all(axis=2).any() for colour in colours)
    del trace.scenes[1:-1]
    assert picture.shape != trace.paths().shape or (picture != trace.paths()).any()


def test_repeated_actions_show_every_step_and_nothing_past_the_end(tmp_path):
    snapshot, factory = open_policy(untrained_policy(tmp_path / "policy.msgpack", "distrl/Coin-v0"))
    snapshot.model.weights.update(
        {name: 0 * w + ("bias" in name) for name, w in snapshot.model.weights.items()}
    )
    plain, _ = play(snapshot, factory, 0, 500)
    factory = EnvFactory(replace(factory.settings, action_repeat=400))
    spaces = replace(snapshot.spaces, actions=replace(snapshot.spaces.actions, repeat=400))
    repeated, _ = play(replace(snapshot, spaces=spaces), factory, 0, 500)
    assert len(repeated.rewards) == 1 < len(plain.rewards)
    assert repeated.scenes == plain.scenes


def test_plot_draws_a_run_a_policy_and_several_runs(command):
    for name in ("one", "_two $x^$"):
        distrl.train(QUICK | {"env.id": "distrl/Coin-v0", "eval.episodes": 1}, out=name, quiet=True)
    assert command("plot", "one", "env.kwargs.coin=random", "--x", "episodes")[0] == 0
    assert {path.stem for path in Path("one").glob("*.png")} == {"curves", "episode", "paths"}
    assert command("plot", "one", "_two $x^$", "--format", "svg")[0] == 0
    assert [path.name for path in Path().glob("*.svg")] == ["curves.svg"]
    assert "_two $x^$" in Path("curves.svg").read_text()
    assert list(read_groups([Path("one"), Path("one").resolve().parent / "_two $x^$"])[0]) == [
        "one",
        "_two $x^$",
    ]
    for wrong in (["missing"], ["."], ["one", "one", "env.id=a"], ["one", "agent.discount=1"]):
        assert command("plot", *wrong)[0] == 2


def test_a_band_is_the_mean_and_spread_where_half_of_the_seeds_reach():
    lines = [np.array([[0, end], [level, level]], float) for end, level in ((10, 1), (20, 2), (90, 6))]
    places, mean, spread = band(lines)
    assert (places[0], places[-1]) == (0, 20)
    assert (mean[0], mean[-1]) == (3, 4)
    assert (spread[0], spread[-1]) == pytest.approx((np.std([1, 2, 6], ddof=1), np.std([2, 6], ddof=1)))


def test_a_short_run_that_stops_by_episodes_has_a_curve(tmp_path):
    settings = {"env.id": "toys:Counting", "collect.envs": 1, "agent.steps_per_update": 5, "runner": "local"}
    run = distrl.train("sarsa", settings | {"stop.episodes": 30}, out=tmp_path, quiet=True)
    assert read_curves(run.path)["train/return_mean"].shape[1] >= 25


def test_curves_are_read_as_tensorboard_reads_them(tmp_path):
    for resumed_at, steps in ((0, [1, 2, 3, 4]), (2, [3, 5])):
        with closing(TensorBoard(tmp_path, resumed_at)) as board:
            for step in steps:
                board.scalars({"train/x": step + resumed_at}, step)
    assert read_curves(tmp_path)["train/x"].T.tolist() == [[1, 1], [2, 2], [3, 5], [5, 7]]
    assert curves(tmp_path)["train/x"][-2:] == [(3, 5), (5, 7)]
    last = event_files(tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:-9])
    assert read_curves(tmp_path)["train/x"][0].tolist() == [1, 2, 3]


def test_tensorboard_gets_settings_and_pictures_that_change_nothing(tmp_path, monkeypatch):
    settings = QUICK | {
        "env.id": "Pendulum-v1",
        "stop.steps": 4000,
        "eval.every_steps": 1000,
        "eval.episodes": 2,
    }
    monkeypatch.setattr(evaluation, "_FIRST_PICTURE_SECONDS", 0)
    monkeypatch.setattr(evaluation, "_PICTURES_SHARE", np.inf)
    run = distrl.train(settings, out=tmp_path / "with", quiet=True)
    events = EventAccumulator(str(run.path), size_guidance={"images": 0}).Reload()
    pictures = events.Images("rollout")
    assert [picture.step for picture in pictures] == [step for step, _ in curves(run)["eval/return_mean"]]
    assert Image.open(io.BytesIO(pictures[0].encoded_image_string)).width == pictures[0].width
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    shown = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (shown["env.id"].string_value, shown["collect.envs"].number_value) == ("Pendulum-v1", 4)

    monkeypatch.setattr(rollout_picture, "_strip_chart", lambda trace: 1 / 0)
    failing = distrl.train(settings, out=tmp_path / "failing", quiet=True)
    assert (failing.path / "train.log").read_text().count("no rollout pictures") == 1

    monkeypatch.setattr(evaluation, "PicturingEvaluator", Evaluator)
    monkeypatch.setattr(evaluation.Evaluation, "_ask_for_picture", lambda self: None)
    plain = distrl.train(settings, out=tmp_path / "without", quiet=True)
    for name in ("policy.msgpack", "latest.msgpack"):
        assert len({(other.path / name).read_bytes() for other in (run, failing, plain)}) == 1


def test_the_version_is_shown(command):
    assert command("--version") == (0, f"distrl {version('distrl')}\n")


def test_help_loads_no_heavy_library():
    program = "import sys, json, distrl.cli.main; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    assert not {"torch", "ray", "numba", "matplotlib", "pydantic", "tensorboard", "onnx"} & set(loaded)
