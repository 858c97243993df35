import io
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from odd_envs import make_variant, wait_until_ended
from policies import evaluate_factory, snapshot_for
from toys import Counting

from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.simulator import make_simulator
from distrl.core.errors import RunError

SAMPLERS = {"random": random.random, "numpy": np.random.random, "torch": lambda: torch.rand(1).item()}


def make_random_reward_variant(sample):
    return make_variant(on_step=lambda _, result: (result[0], sample(), *result[2:]))


@pytest.mark.parametrize("name", SAMPLERS)
def test_global_generators_are_seeded_and_private(name, register_env, make_collector):
    factory = register_env(make_random_reward_variant(SAMPLERS[name]))
    snapshot = snapshot_for(factory)

    def collect_rewards(seed, between_chunks):
        collector, rewards = make_collector(factory, seed=seed), []
        for _ in range(2):
            rewards += collector.step(snapshot, 3)[0].steps["reward"].tolist()
            between_chunks()
        return rewards

    rewards = collect_rewards(1, bool)
    assert len(set(rewards)) == 6
    assert rewards == collect_rewards(1, lambda: (evaluate_factory(factory), SAMPLERS[name]()))
    assert rewards != collect_rewards(2, bool)
    assert evaluate_factory(factory, seed=1) == evaluate_factory(factory, seed=1) != evaluate_factory(factory)


def test_callers_global_generators_are_unchanged(register_env):
    def sample_after(action):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        action()
        return [sample() for sample in SAMPLERS.values()]

    factory = register_env(make_random_reward_variant(lambda: sum(sample() for sample in SAMPLERS.values())))
    assert sample_after(lambda: evaluate_factory(factory)) == sample_after(bool)


def test_isolated_global_generator_is_seeded(register_env):
    factory = register_env(make_random_reward_variant(lambda: random.random()), {"isolate": True})
    assert evaluate_factory(factory, env_count=1) == evaluate_factory(factory, env_count=1)


def test_environment_has_its_own_working_directory(tmp_path, register_env):
    (tmp_path / "reward").write_text("2")
    env_class = make_variant(
        on_init=lambda _: os.chdir(tmp_path),
        on_step=lambda _, result: (result[0], float(Path("reward").read_text()), *result[2:]),
    )
    directory = Path.cwd()
    assert evaluate_factory(register_env(env_class))["return_mean"] == 10
    assert Path.cwd() == directory


def test_directory_change_on_import_applies_only_to_environment(tmp_path, monkeypatch):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets/length").write_text("3")
    source = "import os, toys\nos.chdir('assets')\nmake = lambda: toys.Counting(len(os.listdir()))"
    (tmp_path / "chdir_on_import.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        factory = EnvFactory.create_in_scope(EnvSettings("chdir_on_import:make"))
        assert evaluate_factory(factory)["length_mean"] == 1
        assert Path.cwd() == tmp_path


def test_handlers_streams_and_torch_modes_are_restored(register_env):
    def get_process_state():
        return (
            signal.getsignal(signal.SIGTERM),
            sys.stdout,
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
        )

    def change_process_state(env, result=None):
        signal.signal(signal.SIGTERM, lambda *_: None)
        sys.stdout = io.StringIO()
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)
        return result

    def check_handler(env, result):
        assert signal.getsignal(signal.SIGTERM) is expected[0]
        return result

    expected = get_process_state()
    evaluate_factory(register_env(make_variant(change_process_state, change_process_state, check_handler)), 4)
    assert get_process_state() == expected


def test_timeout_applies_to_each_call_and_not_to_their_sum(register_env, make_collector):
    factory = register_env(lambda: Counting(step_seconds=0.04), {"timeout_seconds": 0.8})
    factory.has_own_process = True
    snapshot = snapshot_for(factory)
    collector = make_collector(factory, env_count=30)
    assert len(collector.step(snapshot, 30)[0]) == 30
    assert factory.get_call_timeout(30) >= 30 * 0.8
    time.sleep(1.1)  # Waiting for the next request is no timeout.
    collector._arena.simulator.envs[1].step_seconds = 60
    with pytest.raises(RunError, match=r"(?s)toys\.py.*0\.8 s \(env\.timeout_seconds\)"):
        collector.step(snapshot, 30)


def test_native_hang_that_holds_the_gil_ends_the_process():
    program = """if True:
        import ctypes, time
        from distrl.acting import call_watchdog
        call_watchdog._EXIT_DELAY_SECONDS = 0
        watchdog = call_watchdog.CallWatchdog()
        watchdog.is_armed, watchdog.is_building = True, False
        watchdog.start(0.4)
        time.sleep(0.1)
        ctypes.PyDLL(None).sleep(60)
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=50)
    assert result.returncode == 1 and "Timeout" in result.stderr


def test_hung_isolated_environment_is_killed_with_its_detached_child(tmp_path):
    settings = EnvSettings("odd_envs:DetachedSimulator", {"pid_path": str(tmp_path / "pid")}, isolate=True)
    simulator = make_simulator(EnvFactory(settings), 1)
    child = psutil.Process(int((tmp_path / "pid").read_text()))
    simulator.reset(0)
    simulator.envs[0]._child._timeout = 0.1
    with pytest.raises(RunError, match="timeout_seconds"):
        simulator.step(np.zeros((1, 1), np.float32))
    simulator.close()
    assert wait_until_ended(child)


def test_constructor_sees_seeded_global_generators(register_env, make_collector):
    samples = []
    factory = register_env(make_variant(on_init=lambda _: samples.append(random.random())))

    def construct(seed):
        random.random()
        make_collector(factory, seed=seed)
        return samples[-1]

    assert construct(1) == construct(1) != construct(2)
