"""Many environments behind one interface, in columns and policy units, with resets left to the caller."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from distrl.acting.call_watchdog import CallWatchdog
from distrl.acting.env_factory import INSTANCE_OFFSET_VARIABLE, EnvFactory
from distrl.acting.env_results import get_reset_observation, stack_scalars
from distrl.acting.hardware import make_hardware_error
from distrl.acting.info import Metrics, episode_metrics, extract_vector_metrics, stack_step_sums
from distrl.acting.isolation import IsolatedEnv
from distrl.acting.wrappers import find_attribute, find_time_limit
from distrl.core.random_state import derive_seed
from distrl.core.spaces import Columns, Spaces


@dataclass
class Outcome:
    """What one step of every environment gave."""

    observations: Columns  # Where an episode ended, its true final observation.
    steps: Columns  # reward, terminated, truncated, and reward_vector if the task has one.
    metrics: Callable[[int], Metrics]  # The task's metrics of an environment whose episode ended.
    # Only where environments keep their own time, as Unity's agents do:
    stepped: np.ndarray | None = None  # A mask of those that finished a step. The others' rows mean nothing.
    opened: np.ndarray | None = None  # Those that begin an episode now, instead of those that ended one.
    metric_sums: Columns = field(default_factory=dict)  # What the step adds to each metric's episode sum.

    @property
    def ended(self) -> np.ndarray:
        return self.steps["terminated"] | self.steps["truncated"]

    def continued_by(self, later: "Outcome") -> "Outcome":
        """Both steps as one, wherever the first did not end the episode. It overwrites `later`."""
        ended = self.ended
        for name in later.steps.keys() & {"reward", "reward_vector"}:
            later.steps[name] += self.steps[name]
        for earlier, columns in ((self.observations, later.observations), (self.steps, later.steps)):
            for name, column in columns.items():
                column[ended] = earlier[name][ended]
        metric_sums = dict(self.metric_sums)
        for name, values in later.metric_sums.items():
            metric_sums[name] = metric_sums.get(name, 0.0) + np.where(ended, 0.0, values)
        return Outcome(
            later.observations,
            later.steps,
            lambda env: (self if ended[env] else later).metrics(env),
            metric_sums=metric_sums,
        )


class Simulator(Protocol):
    spaces: Spaces
    count: int
    time_limit: int | None  # Of a TimeLimit wrapper, in the environment's steps.

    @property
    def waiting(self) -> np.ndarray | None:
        """A mask of the environments that want an action now; None if all always do."""

    def reset(self, seed: int) -> Columns: ...

    def restart(self, ended: np.ndarray) -> Columns:
        """Begins new episodes in the environments numbered `ended`, and gives their observations."""

    def step(self, actions: np.ndarray) -> Outcome: ...

    def rest(self, numbers: np.ndarray) -> None:
        """Until the next `reset`, these environments need not be stepped, and their rows mean nothing."""

    def get_state(self) -> Columns | None:
        """None unless the environments can be saved mid-episode."""

    def set_state(self, state: Columns) -> None: ...

    def close(self) -> None: ...


def make_simulator(
    factory: EnvFactory,
    count: int,
    first_instance: int = 0,
    seed: int = 0,
    watchdog: CallWatchdog | None = None,
) -> Simulator:
    first_instance += int(os.environ.get(INSTANCE_OFFSET_VARIABLE, 0))
    if factory.is_hardware:
        raise make_hardware_error(factory.name)
    if factory.is_simulator:
        return factory.make_simulator(first_instance, seed)
    if factory.is_batched:
        return BatchedSimulator(factory, count)
    return ListSimulator(factory, count, first_instance, seed, watchdog or CallWatchdog())


class BatchedSimulator:
    """An environment's own batched version: nothing runs per environment in Python."""

    waiting = None
    time_limit: int | None = None

    def __init__(self, factory: EnvFactory, count: int) -> None:
        self._factory, self._has_reset = factory, False
        self.envs: Any = factory.make_batched(count)
        self.count = count
        self.spaces = factory.spaces(
            self.envs.single_observation_space, self.envs.single_action_space, find_attribute(self.envs, "dt")
        )

    def reset(self, seed: int) -> Columns:
        observations = get_reset_observation(self.envs.reset(seed=seed))
        self._has_reset = True
        return self.spaces.observations.unbatch(observations, self.count)

    def restart(self, ended: np.ndarray) -> Columns:
        mask = np.zeros(self.count, bool)
        mask[ended] = True
        columns = self.spaces.observations.unbatch(
            self.envs.reset(options={"reset_mask": mask})[0], self.count
        )
        return {name: column[ended] for name, column in columns.items()}

    def step(self, actions: np.ndarray) -> Outcome:
        """A batch cannot pause some of its environments. While an action is repeated, those whose episode
        ends go on in a new one, which nobody sees."""
        outcome = latest = self._step_once(actions)
        for _ in range(self.spaces.actions.repeat - 1):
            if len(ended := np.flatnonzero(latest.ended)):
                self.restart(ended)
            latest = self._step_once(actions)
            outcome = outcome.continued_by(latest)
        return outcome

    def _step_once(self, actions: np.ndarray) -> Outcome:
        observations, rewards, terminated, truncated, info = self.envs.step(
            self.spaces.actions.to_env(actions)
        )
        metrics = extract_vector_metrics(info, self.count)
        return Outcome(
            self.spaces.observations.unbatch(observations, self.count),
            _step_columns(rewards, terminated, truncated, info.get("reward_vector")),
            lambda env: {name: float(values[env]) for name, (values, mask) in metrics.items() if mask[env]},
            metric_sums={name: values for name, (values, _) in metrics.items()},
        )

    def rest(self, numbers: np.ndarray) -> None:
        pass

    def get_state(self) -> Columns | None:
        return self.envs.get_state() if hasattr(self.envs, "get_state") else None

    def set_state(self, state: Columns) -> None:
        self.envs.set_state(state)

    def close(self) -> None:
        self._factory.close_env(self.envs, self._has_reset)


class ListSimulator:
    """Ordinary environments, stepped in turn, or side by side when each has its own process."""

    waiting = None

    def __init__(
        self, factory: EnvFactory, count: int, first_instance: int, seed: int, watchdog: CallWatchdog
    ) -> None:
        self.count = count
        self._factory, self._watchdog, self._has_reset = factory, watchdog, False
        self._isolated = factory.settings.isolate
        self.envs: list[Any] = []
        try:
            for instance in range(first_instance, first_instance + count):
                watchdog.call_count += 1
                if self._isolated:
                    self.envs.append(IsolatedEnv(factory, instance, derive_seed(seed, len(self.envs))))
                else:
                    self.envs.append(factory.make_simulated(instance, checks_constructors=not self.envs))
            for env in self.envs if self._isolated else []:
                env.wait_until_built()
            env = self.envs[0]
            self.spaces = factory.spaces(env.observation_space, env.action_space, find_attribute(env, "dt"))
            self.time_limit = env.time_limit if self._isolated else find_time_limit(env)
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> Columns:
        self._steps = [env.step for env in self.envs]
        observations = self._reset_envs({index: derive_seed(seed, index) for index in range(self.count)})
        self._has_reset = True
        return observations

    def restart(self, ended: np.ndarray) -> Columns:
        return self._reset_envs(dict.fromkeys(ended.tolist()))

    def step(self, actions: np.ndarray) -> Outcome:
        env_actions = self.spaces.actions.to_env(actions)
        # Python's integers are faster than NumPy's in most environments' checks.
        each = env_actions.tolist() if env_actions.ndim == 1 and self.spaces.actions.discrete else env_actions
        results, watchdog = [], self._watchdog
        for step, action in zip(self._steps, each, strict=True):
            watchdog.call_count += 1
            results.append(step(action))
        self._results = self._gather(results)
        observations, rewards, terminated, truncated, infos = zip(*self._results, strict=True)
        vectors = [info["reward_vector"] for info in infos] if "reward_vector" in infos[0] else None
        return Outcome(
            self.spaces.observations.stack(observations),
            _step_columns(rewards, terminated, truncated, vectors),
            lambda env: episode_metrics(infos[env]),
            metric_sums=stack_step_sums(infos),
        )

    def rest(self, numbers: np.ndarray) -> None:
        for number in numbers:
            self._steps[number] = self._standing_still(number)

    def get_state(self) -> None:
        return None

    def set_state(self, state: Columns) -> None:
        raise TypeError("ordinary environments cannot be restored mid-episode")

    def close(self) -> None:
        for env in self.envs:
            self._factory.close_env(env, self._has_reset)

    def _standing_still(self, number: int) -> Callable[[Any], Any]:
        observation, *_, info = self._results[number]
        result = (observation, 0.0, False, False, info)
        return lambda _: (lambda: result) if self._isolated else result

    def _gather(self, results: list[Any]) -> list[Any]:
        return [reply() for reply in results] if self._isolated else results

    def _reset_envs(self, seeds: dict[int, int | None]) -> Columns:
        results = []
        for index, seed in seeds.items():
            self._watchdog.call_count += 1
            env = self.envs[index]
            results.append(env.reset() if seed is None else env.reset(seed=seed))
        return self.spaces.observations.stack([get_reset_observation(one) for one in self._gather(results)])


def _step_columns(rewards: Any, terminated: Any, truncated: Any, reward_vectors: Any) -> Columns:
    columns = {
        "reward": stack_scalars("reward", rewards, np.float32),
        "terminated": stack_scalars("terminated", terminated, bool),
        "truncated": stack_scalars("truncated", truncated, bool),
    }
    if reward_vectors is not None:
        columns["reward_vector"] = np.array(reward_vectors, np.float32)
    return columns
