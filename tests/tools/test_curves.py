"""The event files that a run writes, and the curves that are read from them."""

import time
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from commands import curves
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorboard.plugins.hparams import metadata

import distrl
from distrl.report import tensorboard
from distrl.report.crc32c import compute_masked_crc32c
from distrl.report.events import event_files, read_curves, read_records


class CountingEnv(gym.Env):
    """Episode N has one step, and the return N."""

    observation_space, action_space, episode_count = gym.spaces.Discrete(1), gym.spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.episode_count += 1
        return 0, float(self.episode_count), True, False, {"cost": 2.0}


def write_curve(run_directory, checkpoint_step, steps, settings=None):
    with closing(tensorboard.TensorBoard(run_directory, checkpoint_step)) as board:
        board.settings(settings or {"seed": 0}, checkpoint_step)
        for step in steps:
            board.scalars({"eval/return_mean": step / 2}, step)


@pytest.mark.parametrize("byte_count", [0, 1, 3, 4, 8, 1023, 1024, 1025, 1027, 5000])
def test_checksum_equals_tensorboards(byte_count):
    data = np.random.default_rng(byte_count).bytes(byte_count)
    assert compute_masked_crc32c(data) == masked_crc32c(data)


def test_bit_flip_costs_one_record_and_is_reported(tmp_path, caplog):
    write_curve(tmp_path, 0, [2, 4, 6])
    (path,) = event_files(tmp_path)
    content = path.read_bytes()
    (record,) = (record for event, record in read_records(path) if event.step == 4)
    for index in range(content.index(record), content.index(record) + len(record)):
        caplog.clear()
        path.write_bytes(content[:index] + bytes([content[index] ^ 1 << index % 8]) + content[index + 1 :])
        assert read_curves(tmp_path)["eval/return_mean"].tolist() == [[2, 6], [1, 3]]
        assert f"omit {len(record)} bytes" in caplog.text


def test_incomplete_last_record_is_not_reported(tmp_path, caplog):
    write_curve(tmp_path, 0, [2, 4])
    (path,) = event_files(tmp_path)
    path.write_bytes(path.read_bytes()[:-1])
    assert read_curves(tmp_path)["eval/return_mean"].tolist() == [[2], [1]]
    assert not caplog.text


def test_curves_continue_after_clock_goes_back(tmp_path, monkeypatch):
    write_curve(tmp_path, 0, [2, 4])
    monkeypatch.setattr(tensorboard, "time", SimpleNamespace(time=lambda: time.time() - 3600))
    write_curve(tmp_path, 4, [6])
    assert read_curves(tmp_path)["eval/return_mean"][0].tolist() == [2, 4, 6]
    assert curves(tmp_path)["eval/return_mean"] == [(2, 1), (4, 2), (6, 3)]


def test_resume_removes_unsaved_points_and_old_settings_from_event_files(tmp_path):
    write_curve(tmp_path, 0, [100, 200, 300, 400], {"stop.steps": 500})
    write_curve(tmp_path, 200, [], {"stop.steps": 900})
    # Like TensorBoard's default loader, this one ignores session starts.
    events = [event for path in event_files(tmp_path) for event in LegacyEventFileLoader(str(path)).Load()]
    values = [(event.step, value) for event in events for value in event.summary.value]
    assert [step for step, value in values if value.tag == "eval/return_mean"] == [100, 200]
    (content,) = (
        v.metadata.plugin_data.content for _, v in values if v.tag == metadata.SESSION_START_INFO_TAG
    )
    assert metadata.parse_session_start_info_plugin_data(content).hparams["stop.steps"].number_value == 900
    assert [event.step for event, _ in read_records(tmp_path / "purged_events")] == [300, 400]


def test_training_curves_average_last_100_episodes(tmp_path, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Counting-v0", gym.envs.registration.EnvSpec("Counting-v0", CountingEnv)
    )
    overrides = {"env.id": "Counting-v0", "runner": "local", "collect.envs": 1, "eval.source": "none"}
    distrl.train("sarsa", overrides | {"stop.steps": 300, "agent.steps_per_update": 10}, out=tmp_path)
    actual = curves(tmp_path)
    windows = [np.arange(1, step + 1)[-100:] for step, _ in actual["train/return_mean"]]
    assert len(windows) > 20
    assert [value for _, value in actual["train/return_mean"]] == [window.mean() for window in windows]
    assert actual["train/return_std"][-1][1] == pytest.approx(np.arange(100).std())
    assert actual["train/task_last/cost"] == actual["train/task/cost"]
