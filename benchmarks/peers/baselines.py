"""Stable-Baselines3 and SBX, which share an interface. The job names the `library` and the `task`."""

import importlib
import json
import math
import os
import statistics
import sys
import time

import gymnasium as gym
import numpy as np
from baselines_published import ENDLESS, PUBLISHED
from baselines_settings import follow_schedules, translate
from copies import make_copies
from jobs import read_job
from referee import make_referee
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


class Shapes(gym.Env):
    """Dribbling's spaces, with random observations."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


class CopiesVecEnv(VecEnv):
    def __init__(self, job, count, reward_factor=1.0):
        self._copies, self._seed, self._reward_factor = make_copies(job, count), job["seed"], reward_factor
        super().__init__(count, self._copies.observation_space, self._copies.action_space)

    def reset(self):
        return self._copies.reset(self._seed)

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated = self._copies.step(self._actions)
        ended, infos = terminated | truncated, [{}] * self.num_envs
        if len(numbers := np.flatnonzero(ended)):
            for n in numbers:
                final = observations[n].copy()
                infos[n] = {"terminal_observation": final, "TimeLimit.truncated": not terminated[n]}
            observations[numbers] = self._copies.restart(numbers)
        return observations, self._reward_factor * rewards, ended, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = None  # Training calls none of these.


class Refereed(BaseCallback):
    def __init__(self, job):
        super().__init__()
        self._job, self._finished = job, False
        self.referee = make_referee(job, self._act)

    def _act(self, observations):
        if normaliser := self.model.get_vec_normalize_env():
            observations = normaliser.normalize_obs(observations)
        if self._job["library"] != "sbx":
            return self.model.predict(observations, deterministic=True)[0]
        # JAX would compile anew for each number of episodes left.
        padded = np.resize(observations, (self._job["episodes"], observations.shape[1]))
        return self.model.predict(padded, deterministic=True)[0][: len(observations)]

    def _on_training_start(self):
        self.referee.start()

    def _on_rollout_start(self):
        """The last updates are over by now: SBX, too, has waited for their losses."""
        model, updates = self.model, self.model._n_updates
        if hasattr(model, "n_epochs"):  # PPO counts epochs.
            updates *= math.ceil(model.n_steps * model.n_envs / model.batch_size)
        self._finished = self.referee.finished(model.num_timesteps, updates)
        if "agent" in self._job:
            follow_schedules(self._job, model)

    def _on_step(self):
        return not self._finished


def update(library, job):
    """Seconds per DDPG update, replay sampling included, at 32 updates to a call."""
    settings = {"batch_size": job["batch"], "policy_kwargs": {"net_arch": job["hidden"]}}
    model = library.DDPG("MlpPolicy", Shapes(), learning_starts=2000, **settings).learn(2001)
    times = []
    for _ in range(12):
        started = time.perf_counter()
        model.train(gradient_steps=32, batch_size=job["batch"])
        model.predict(np.zeros(3))  # JAX returns before it has finished.
        times.append((time.perf_counter() - started) / 32)
    return {"update_seconds": statistics.median(times[2:])}


def train(library, job):
    name, envs, arguments = _published(job) if job.get("published") else _ours(job)
    model, callback = getattr(library, name)("MlpPolicy", envs, seed=job["seed"], **arguments), Refereed(job)
    model.learn(ENDLESS, callback, log_interval=None)
    return callback.referee.figures


def _ours(job):
    agent = job["agent"]
    observations, rewards = agent["observation_scale"] == "running", agent["reward_scale"] == "auto"
    envs = CopiesVecEnv(job, job["envs"], 1.0 if rewards else agent["reward_scale"])
    if observations or rewards:
        envs = VecNormalize(envs, norm_obs=observations, norm_reward=rewards, gamma=agent["discount"])
    name, arguments = translate(job, envs.action_space)
    return name, envs, arguments


def _published(job):
    arguments = dict(PUBLISHED[job["env"], job["algorithm"]])
    envs = CopiesVecEnv(job, arguments.pop("envs", 1))
    if sigma := arguments.pop("noise", None):
        size = envs.action_space.shape
        arguments["action_noise"] = NormalActionNoise(np.zeros(size), np.full(size, sigma))
    arguments["policy_kwargs"] = {
        "net_arch": arguments.pop("hidden", None),
        "optimizer_kwargs": {"fused": True},
    }
    return job["algorithm"].upper(), envs, arguments


if __name__ == "__main__":
    given = read_job()
    # SBX keeps what it has compiled, so only the first run of each shape pays in full.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{sys.prefix}/jax-cache"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    task = {"update": update, "train": train}[given["task"]]
    print(json.dumps(task(importlib.import_module(given["library"]), given)))
