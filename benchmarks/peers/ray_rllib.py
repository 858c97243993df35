"""RLlib's PPO, DQN and SAC. The runner and the learner share this process: quickest on few cores."""

import json
import math
import os
import time
from functools import partial

# Ray itself is never started: it has no work here, and a starting Ray sends requests to other machines.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import gymnasium as gym
import numpy as np
import ray
import torch
from copies import fixed_range
from jobs import cycle, read_job, target_rate
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.tune.registry import register_env
from ray_rllib_critic import catalog_for
from ray_rllib_replay import sample
from referee import make_referee
from scaling import LIMIT, RewardScale

# RLlib stores its config and weights in Ray for remote runners, even when there are none.
ray.put = lambda value: None


def base_config(config, job, hidden, activation):
    model = DefaultModelConfig(
        fcnet_hiddens=hidden,
        fcnet_activation=activation,
        head_fcnet_hiddens=[],
        vf_share_layers=False,
        free_log_std=isinstance(config, PPOConfig) and hasattr(gym.make(job["env"]).action_space, "low"),
    )
    return (
        config.environment(job["env"], disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=job["envs"])
        .learners(num_learners=0)
        .rl_module(model_config=model)
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=0, log_gradients=False)
        .debugging(seed=job["seed"], log_sys_usage=False)
    )


def env_maker(job):
    """RLlib has no scaling of rewards, nor a fixed one of observations, so wrappers do those."""
    rewards = RewardScale(job["agent"])

    def scaled(reward):
        rewards.note(float(reward) ** 2, 1)
        return reward * rewards.factor

    def make(_):
        env = gym.make(job["env"], disable_env_checker=True, **job["env_kwargs"])
        if fixed := fixed_range(job, env.observation_space):
            space = gym.spaces.Box(-LIMIT, LIMIT, env.observation_space.shape)
            env = gym.wrappers.TransformObservation(
                env, lambda row: ((row - fixed[0]) / fixed[1]).clip(-LIMIT, LIMIT), space
            )
        return env if job["agent"]["reward_scale"] == 1 else gym.wrappers.TransformReward(env, scaled)

    return make


def points(schedule, size=1):
    if schedule is None:
        return size
    return [[0, size * schedule["start"]], [schedule["steps"], size * schedule["end"]]]


def ppo(job):
    agent = job["agent"]
    return PPOConfig().training(
        lr=points(agent["learning_rate_factor"], agent["learning_rate"]),
        train_batch_size_per_learner=cycle(job)[0] * job["envs"],
        minibatch_size=agent["batch_size"],
        num_epochs=agent["epochs"],
        lambda_=agent["gae_lambda"],
        clip_param=agent["clip"],
        entropy_coeff=agent["entropy_bonus"],
        vf_loss_coeff=agent["value_weight"],
        vf_clip_param=math.inf,
        use_kl_loss=False,
    )


def from_replay(config, job):
    agent = job["agent"]
    # SAC refuses fragments shorter than its returns.
    length = max(cycle(job)[0], agent["n_step"] if agent["name"] == "sac" else 1)
    return config.env_runners(rollout_fragment_length=length).training(
        train_batch_size_per_learner=agent["batch_size"],
        training_intensity=agent["replay_ratio"],
        num_steps_sampled_before_learning_starts=agent["warmup_steps"],
        n_step=agent["n_step"],
        replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": job["capacity"]},
        target_network_update_freq=0,
        tau=target_rate(agent, 1),
    )


def dqn(job):
    agent = job["agent"]
    return from_replay(DQNConfig(), job).training(
        lr=points(agent["learning_rate_factor"], agent["learning_rate"]),
        epsilon=points(agent["exploration"]),
        double_q=agent["double_q"],
        dueling=False,
    )


def sac(job):
    agent, factor = job["agent"], job["agent"]["learning_rate_factor"]
    config = SACConfig().rl_module(rl_module_spec=RLModuleSpec(catalog_class=catalog_for(agent)))
    return from_replay(config, job).training(
        actor_lr=points(factor, agent["policy_learning_rate"]),
        critic_lr=points(factor, agent["critic_learning_rate"]),
        alpha_lr=points(factor, agent["temperature_learning_rate"]),
        initial_alpha=agent["initial_temperature"],
        target_entropy=agent["target_entropy"] * gym.make(job["env"]).action_space.shape[0],
        twin_q=agent["critics"] > 1,
    )


def build(job):
    agent, network = job["agent"], job["agent"]["network"]
    config = {"ppo": ppo, "dqn": dqn, "sac": sac}[agent["name"]](job)
    config = base_config(config, job, network["hidden"], network["activation"])
    register_env("scaled", env_maker(job))
    config.environment("scaled").training(gamma=agent["discount"], grad_clip=agent["max_gradient_norm"])
    if agent["observation_scale"] == "running":
        config.env_runners(env_to_module_connector=lambda *_, **__: MeanStdFilter())
    algorithm = config.build_algo()
    if (replay := algorithm.local_replay_buffer) is not None:
        replay.sample = partial(sample, replay)
    return algorithm


def greedy_policy(algorithm):
    runner = algorithm.env_runner
    filters = [piece for piece in runner._env_to_module.connectors if isinstance(piece, MeanStdFilter)]

    @torch.no_grad()
    def act(observations):
        for piece in filters:
            moments = piece._filters[None].running_stats
            observations = ((observations - moments.mean) / (moments.std + 1e-8)).clip(-LIMIT, LIMIT)
        output = runner.module.forward_inference({"obs": torch.from_numpy(observations.astype(np.float32))})
        if "actions" in output:
            return output["actions"].numpy()
        scores = output["action_dist_inputs"]
        if isinstance(runner.module.action_space, gym.spaces.Discrete):
            return scores.argmax(-1).numpy()
        means = scores.chunk(2, -1)[0]
        return (means.tanh() if isinstance(algorithm.config, SACConfig) else means).numpy()

    return act


def with_fixed_scales(job):
    """RLlib scales steps before it stores them, and learns badly from a replay of changing scales.

    So running scales become those of a random warm-up, which is not timed.
    """
    agent, rewards = dict(job["agent"]), RewardScale(job["agent"])
    env = gym.make(job["env"], **job["env_kwargs"])
    env.action_space.seed(job["seed"])
    rows = [env.reset(seed=job["seed"])[0]]
    for _ in range(agent["warmup_steps"]):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        rows.append(env.reset()[0] if terminated or truncated else observation)
        rewards.note(float(reward) ** 2, 1)
    if agent["observation_scale"] == "running":
        mean, deviation = np.mean(rows, axis=0), np.std(rows, axis=0)
        deviation[deviation == 0] = 1
        agent["observation_scale"] = np.stack([mean - deviation, mean + deviation], axis=1).tolist()
    return job | {"agent": agent | {"reward_scale": rewards.factor}}


def train(job):
    if job["agent"]["name"] != "ppo":
        job = with_fixed_scales(job)
    algorithm = build(job)
    torch.use_deterministic_algorithms(False)  # Seeding turned them on, and they are slower.
    learner = algorithm.learner_group._learner
    optimisers = [optimiser for _, optimiser in learner.get_optimizers_for_module(DEFAULT_MODULE_ID)]
    for optimiser in optimisers:
        optimiser.param_groups[0]["fused"] = True
    referee = make_referee(job, greedy_policy(algorithm))
    referee.start()
    while True:
        # `step` is `train` without the log files.
        steps = int(algorithm.step()["env_runners"]["num_env_steps_sampled_lifetime"])
        updates = max((int(state["step"]) for state in optimisers[0].state.values()), default=0)
        if referee.finished(steps, updates):
            return referee.figures


def collect(job):
    """One runner's sampling alone, with PPO's policy."""
    runner = SingleAgentEnvRunner(config=base_config(PPOConfig(), job, job["hidden"], "tanh"))
    steps_per_call, steps = 128 * job["envs"], 0
    runner.sample(num_timesteps=steps_per_call)
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < job.get("max_seconds", 3):
        steps += sum(map(len, runner.sample(num_timesteps=steps_per_call, explore=True)))
    return {"steps_per_second": steps / seconds}


if __name__ == "__main__":
    given = read_job()
    print(json.dumps({"train": train, "collect": collect}[given["task"]](given)))
