"""Environments with the quirks of real ones. Name them as `odd_envs:Name`."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces
from threadpoolctl import threadpool_info
from toys import Aim, Counting


class Uneven(Counting):
    """Each instance's episodes are 20 steps longer than the one before's."""

    def __init__(self):
        super().__init__(length=1 + 20 * int(os.environ["DISTRL_INSTANCE"]))


class Logged(Uneven):
    """Adds a character to the file `log` for each step."""

    def __init__(self, log):
        super().__init__()
        self.log = Path(log)

    def step(self, action):
        with self.log.open("a") as file:
            file.write(".")
        return super().step(action)


class Unbounded(Counting):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class OnePerProcess(Counting):
    """Like a simulator with global state, which also claims a port by its number: a file in `ports`."""

    built = False

    def __init__(self, ports):
        super().__init__(step_seconds=0.001)
        assert not OnePerProcess.built, "a second instance in one process"
        OnePerProcess.built = True
        self.port = Path(ports, os.environ["DISTRL_INSTANCE"])
        self.port.touch(exist_ok=False)

    def close(self):
        self.port.unlink()


class AtHome(Counting):
    """Insists on the user's own home folder, and on a worker that keeps to one thread."""

    def __init__(self, home):
        super().__init__()
        assert str(Path.home()) == home

    def reset(self, *, seed=None, options=None):
        assert seed is None or {pool["num_threads"] for pool in threadpool_info()} == {1}
        return super().reset(seed=seed)


def disguised_aim(kind, unit=1.0):
    """`Aim`, with its target shown through another kind of space, or in other units."""
    levels = spaces.Discrete(7, start=-3)
    space, disguise = {
        "matrix": (spaces.Box(-1, 1, (2, 2)), lambda x: np.full((2, 2), x[0], np.float32)),
        "discrete": (levels, lambda x: round(x[0] * 4)),
        "dict": (spaces.Dict(a=levels, b=Aim.observation_space), lambda x: {"a": 1, "b": x}),
        "tuple": (
            spaces.Tuple([Aim.observation_space, spaces.MultiBinary(2)]),
            lambda x: (x, np.ones(2, np.int8)),
        ),
        "scaled": (spaces.Box(-np.inf, np.inf, (1,)), lambda x: (x + 20) * np.float32(unit)),
    }[kind]
    return gym.wrappers.TransformObservation(Aim(reward_unit=unit), disguise, space)


class ActionEcho(Counting):
    """The reward is the executed action."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-10, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        _, _, *rest = super().step(action)
        return np.zeros(1, np.float32), float(action[0]), *rest


class Arm(Counting):
    """Has `hold` and no metadata. Its constructor creates the file `power_path`."""

    def __init__(self, power_path):
        Path(power_path).touch()
        super().__init__()

    def hold(self):
        pass


class SimulatedArm(Arm):
    metadata = {"hardware": False}  # noqa: RUF012


def make_wrapped_arm(power_path):
    return gym.wrappers.TimeLimit(Arm(power_path), 10)


def make_arm_with_fallback(power_path):
    try:
        return Arm(power_path)
    except ValueError:
        return Counting()


def make_env_with_hold_attribute():
    env = Counting()
    env.hold = lambda: None
    return gym.wrappers.TimeLimit(env, 10)


class DetachedSimulator(Counting):
    """Launches a process in a new session, writes its id to `pid_path`, and hangs in `step`."""

    def __init__(self, pid_path):
        super().__init__(step_seconds=120)
        self.process = subprocess.Popen(["sleep", "30"], start_new_session=True)
        Path(pid_path).write_text(str(self.process.pid))


def wait_until_ended(process, timeout_seconds=20):
    """Returns whether the psutil process ended. An orphan may stay a zombie in a container."""
    deadline = time.monotonic() + timeout_seconds
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True


def make_variant(on_init=None, on_reset=None, on_step=None, **attributes):
    """A subclass of `Counting`. `on_reset` and `on_step` get the environment and its result, and return the
    result to use."""

    class Variant(Counting):
        def __init__(self):
            super().__init__()
            if on_init:
                on_init(self)

        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed)
            return on_reset(self, result) if on_reset else result

        def step(self, action):
            result = super().step(action)
            return on_step(self, result) if on_step else result

    return type("Variant", (Variant,), attributes)


def make_info_variant(get_info):
    """`get_info` gets the episode's index and the step's number, from 1 to 5."""
    return make_variant(
        on_step=lambda env, result: (*result[:4], get_info(*env.state[1:].astype(int).tolist()))
    )


def make_vector_class(env_class, mode=gym.vector.AutoresetMode.DISABLED):
    class Vector(gym.vector.SyncVectorEnv):
        metadata = {"autoreset_mode": mode}  # noqa: RUF012

        def __init__(self, num_envs):
            super().__init__([env_class] * num_envs, autoreset_mode=mode)

    return Vector
