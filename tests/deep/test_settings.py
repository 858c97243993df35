"""Sizes that are rejected, settings without effect, and the choice of device."""

import pytest
import torch
from learners import CONTINUOUS
from puzzles import train

import distrl
from distrl.agents.deep import tuning
from distrl.agents.deep.ddpg import DDPG
from distrl.capture import Fusion
from distrl.runtime.config.loading import load_config
from distrl.runtime.trainer import Trainer


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("td3", "agent.network.hidden", [10_000_000]),
        ("td3", "agent.network.hidden", [16_384] * 8),
        ("td3", "agent.network.lstm", 1_000_000),
        ("td3", "agent.critics", 1_000_000),
        ("td3", "agent.n_step", 1_000_000_000),
        ("ppo", "agent.batch_size", 1_000_000_000),
        ("ppo", "agent.rollout_steps", 10**12),
        ("ppo", "agent.epochs", 10**9),
    ],
)
def test_absurd_size_is_rejected_before_anything_is_written(name, key, value, tmp_path):
    with pytest.raises(distrl.InputError, match=key.rpartition(".")[2]):
        train(name, "toys:Aim", 100, tmp_path / "run", {key: value})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({"agent.critics": 64}, "weights"), ({"agent.batch_size": 10**6}, "activations")],
)
def test_absurd_product_of_sizes_is_rejected(overrides, expected):
    settings = {"env.id": "toys:Aim", "agent.network.hidden": [4000, 4000]}
    load_config("td3", settings)
    with pytest.raises(distrl.InputError, match=f"{expected}, and the limit is"):
        load_config("td3", settings | overrides)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("dqn", "agent.network.critic_hidden", [8]),
        ("dqn", "agent.network.critic_layer_norm", True),
        ("dqn", "agent.exploration.theta", 0.5),
        ("sac", "agent.exploration.start", 0.5),
        ("ppo", "agent.exploration.end", 0.5),
    ],
)
def test_setting_without_effect_is_found(name, key, value):
    assert load_config(name, {"env.id": "toys:Aim"}).agent.find_ignored_settings() == []
    assert load_config(name, {"env.id": "toys:Aim", key: value}).agent.find_ignored_settings() == [key]


def test_lstm_size_without_an_lstm_layer_is_rejected(tmp_path):
    network = {"agent.network.lstm": 8, "agent.network.encoder": "examples.own_networks:shared_encoder"}
    with pytest.raises(distrl.InputError, match="has no lstm layer"):
        train("ddpg", "toys:Aim", 100, tmp_path, network)


@pytest.mark.parametrize(("width", "expected"), [(64, False), (256, True)])
def test_gpu_is_selected_only_for_large_updates(width, expected):
    agent = load_config("td3", {"env.id": "toys:Aim", "agent.network.hidden": [width, width]}).agent
    assert agent.is_faster_on_gpu(CONTINUOUS) == expected


def test_out_of_gpu_memory_is_one_short_error_without_a_retry(tmp_path, monkeypatch):
    attempts = []

    def fail(*arguments):
        attempts.append(arguments)
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 80 GiB")

    monkeypatch.setattr(DDPG, "learn", fail)
    with pytest.raises(
        distrl.InputError, match=r"^the GPU is out of memory: reduce agent\.batch_size \(64\).*$"
    ):
        train("ddpg", "toys:Aim", 1000, tmp_path)
    assert len(attempts) == 1


def test_batches_per_call_bounds_the_calls_of_a_concurrent_runner(tmp_path, monkeypatch):
    step, update_counts = Trainer.step, []

    def count_updates(*arguments):
        result = step(*arguments)
        update_counts.append(result[1].updates)
        return result

    monkeypatch.setattr(Trainer, "step", count_updates)
    train("dqn", "puzzles:Lever", 1000, tmp_path, {"runner": "processes", "agent.batches_per_call": 2})
    assert max(update_counts) == 2


@pytest.mark.parametrize(
    ("is_reproducible", "expected"),
    [
        (True, [Fusion.SKIP, Fusion.PREPARE, Fusion.WAIT]),
        (False, [Fusion.SKIP, Fusion.WHEN_READY, Fusion.WHEN_READY]),
    ],
)
def test_only_a_reproducible_run_ever_waits_for_the_compiler(is_reproducible, expected, monkeypatch):
    agent = load_config("td3", {"env.id": "toys:Aim"}).agent
    device_tuning = tuning.DeviceTuning(agent, CONTINUOUS, torch.device("cuda"), is_custom=False)
    device_tuning.is_reproducible = is_reproducible
    first = device_tuning.select_fusion(0)
    monkeypatch.setattr(tuning, "_COMPILE_DELAY_SECONDS", 0)
    assert [first, *map(device_tuning.select_fusion, (10_000, 1_000_000))] == expected


@pytest.mark.parametrize(
    ("precision", "expected"), [("auto", "high"), ("tf32", "high"), ("float32", "highest")]
)
def test_tf32_applies_only_during_gpu_updates(precision, expected):
    agent = load_config("td3", {"env.id": "toys:Aim", "agent.precision": precision}).agent
    with tuning.DeviceTuning(agent, CONTINUOUS, torch.device("cuda"), is_custom=False).use_arithmetic():
        assert torch.get_float32_matmul_precision() == expected
        assert torch.backends.cudnn.allow_tf32 == (expected == "high")
    assert torch.get_float32_matmul_precision() == "highest"
