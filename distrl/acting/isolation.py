"""An environment in a process of its own, for simulators that cannot share one."""

import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle  # Gymnasium's own dependency.

from distrl.acting.child_process import connect_to_parent, python_child
from distrl.acting.env_factory import INSTANCE_VARIABLE, EnvFactory
from distrl.acting.env_results import convert_scalar, get_reset_observation
from distrl.acting.env_scope import seed_global_generators
from distrl.acting.info import SUMS_KEY, episode_metrics
from distrl.acting.wrappers import find_attribute, find_time_limit
from distrl.core.errors import InputError, RunError


class IsolatedEnv:
    """`reset` and `step` return at once, with a function that waits for the result."""

    def __init__(self, factory: EnvFactory, instance: int, seed: int) -> None:
        name, variables = f"the environment {factory.name}", {INSTANCE_VARIABLE: str(instance)}
        self._child = python_child(name, [__name__], variables, factory.decision_timeout_seconds)
        self._child.send(cloudpickle.dumps((factory, instance, seed)))

    def wait_until_built(self) -> None:
        self.observation_space, self.action_space, self.dt, self.time_limit = self._reply()

    def reset(self, seed: int | None = None) -> Callable[[], Any]:
        return self._request("reset", seed=seed)

    def step(self, action: Any) -> Callable[[], Any]:
        return self._request("step", action)

    def close(self) -> None:
        self._child.close()

    def _request(self, method: str, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        self._child.send(pickle.dumps((method, args, kwargs)))
        return self._reply

    def _reply(self) -> Any:
        reply = pickle.loads(self._child.receive())
        if isinstance(reply, Exception):
            raise reply
        return reply


def _reset(env: Any, seed: int | None) -> tuple[Any, dict[str, Any]]:
    if seed is not None:
        seed_global_generators(seed)
    return get_reset_observation(env.reset(seed=seed)), {}


def _step(env: Any, action: Any) -> tuple[Any, ...]:
    """Keeps only what distrl reads of `info`, as the rest may be large or unpicklable."""
    observation, reward, terminated, truncated, info = env.step(action)
    info = episode_metrics(info) | {key: info[key] for key in ("reward_vector", SUMS_KEY) if key in info}
    return observation, convert_scalar("reward", reward), bool(terminated), bool(truncated), info


def _serve(connection: Connection) -> None:
    factory, instance, seed = connection.recv()
    seed_global_generators(seed)
    try:
        env = factory.make_simulated(instance)
    except (InputError, RunError) as error:
        connection.send(error)
        return
    has_reset = False
    try:
        connection.send(
            (env.observation_space, env.action_space, find_attribute(env, "dt"), find_time_limit(env))
        )
        while True:
            method, args, kwargs = connection.recv()
            try:
                reply = pickle.dumps((_reset if method == "reset" else _step)(env, *args, **kwargs))
                has_reset = True
            except (Exception, SystemExit):
                reply = pickle.dumps(factory.failure(f"in {method}"))
            connection.send_bytes(reply)
    except (EOFError, OSError):
        pass
    finally:
        factory.close_env(env, has_reset)


if __name__ == "__main__":
    _serve(connect_to_parent())
