"""Many copies of a job's environment, with as little as possible between them and a peer.

It is quicker than the libraries' own vector environments, and takes a task's batched version if it has one.
"""

import gymnasium as gym
import numpy as np
from scaling import LIMIT


def make_copies(job, count):
    if job["env"].startswith("distrl/"):
        return Batched(job, count)
    return Listed(job, count)


class Copies:
    """Continuous actions range over ±1, and observations have the agent's fixed scaling, if any.

    `step` gives observations, rewards, terminations and truncations, and leaves `restart` to the caller.
    """

    def __init__(self, job, count, observations, actions):
        self.count = count
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, observations.shape)
        self.discrete = isinstance(actions, gym.spaces.Discrete)
        self.action_space = actions if self.discrete else gym.spaces.Box(-1, 1, actions.shape)
        self._action_range = None if self.discrete else _centre_and_radius(actions.low, actions.high)
        self._observation_range = fixed_range(job, observations)

    def _in_task_units(self, actions):
        if self.discrete:
            return actions.tolist()
        centre, radius = self._action_range
        return centre + radius * actions.clip(-1, 1)

    def _scaled(self, observations):
        observations = np.asarray(observations, np.float32)
        if self._observation_range is None:
            return observations
        centre, radius = self._observation_range
        return ((observations - centre) / radius).clip(-LIMIT, LIMIT)


class Listed(Copies):
    def __init__(self, job, count):
        self._envs = [
            gym.make(job["env"], disable_env_checker=True, **job["env_kwargs"]) for _ in range(count)
        ]
        super().__init__(job, count, self._envs[0].observation_space, self._envs[0].action_space)

    def reset(self, seed):
        return self._scaled([env.reset(seed=seed * self.count + n)[0] for n, env in enumerate(self._envs)])

    def restart(self, numbers):
        return self._scaled([self._envs[number].reset()[0] for number in numbers])

    def step(self, actions, numbers=None):
        """With `numbers`, only those copies take a step."""
        envs = self._envs if numbers is None else [self._envs[number] for number in numbers]
        results = [env.step(action) for env, action in zip(envs, self._in_task_units(actions), strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        rewards = np.array(rewards, np.float32)
        return self._scaled(observations), rewards, np.array(terminated, bool), np.array(truncated, bool)


class Batched(Copies):
    def __init__(self, job, count):
        self._envs = gym.make_vec(f"distrl.envs:{job['env']}", count, **job["env_kwargs"])
        super().__init__(job, count, self._envs.single_observation_space, self._envs.single_action_space)
        # The simulator is compiled now, before the clock starts.
        self.reset(0)
        self.step(np.zeros(self._envs.action_space.shape, np.float32))

    def reset(self, seed):
        return self._scaled(self._envs.reset(seed=seed)[0])

    def restart(self, numbers):
        mask = np.zeros(self.count, bool)
        mask[numbers] = True
        return self._scaled(self._envs.reset(options={"reset_mask": mask})[0][numbers])

    def step(self, actions, numbers=None):
        if numbers is None:
            observations, *columns, _ = self._envs.step(self._in_task_units(actions))
            return self._scaled(observations), *columns
        # A batch cannot pause some of its copies, so the others step unseen.
        padded = np.zeros(self._envs.action_space.shape, np.float32)
        padded[numbers] = actions
        return tuple(column[numbers] for column in self.step(padded))


def fixed_range(job, space):
    """The centre and radius that `observation_scale` maps onto ±1, or None if it fixes none."""
    scale = job["agent"]["observation_scale"] if "agent" in job else "none"
    if scale in ("running", "none"):
        return None
    ranges = np.stack([space.low, space.high], axis=1)
    if scale != "bounds":
        ranges[: len(scale)] = scale
    return _centre_and_radius(*ranges.T)


def _centre_and_radius(low, high):
    return (low + high) / 2, (high - low) / 2
