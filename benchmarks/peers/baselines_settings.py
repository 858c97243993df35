"""distrl's agent settings, as arguments of Stable-Baselines3 and SBX."""

import math

import numpy as np
import torch
from baselines_published import ENDLESS
from jobs import critic_hidden, cycle, scheduled, target_period, target_rate
from noise import Noise
from stable_baselines3.common.noise import VectorizedActionNoise


class BatchNoise(Noise, VectorizedActionNoise):
    """The second base tells the library not to make a copy for each environment."""


def translate(job, action_space):
    """The name of the library's class, and its arguments. Its TD3 is also a DDPG with a policy delay."""
    agent = job["agent"]
    name = "td3" if agent["name"] == "ddpg" else agent["name"]
    arguments = {"ppo": _ppo, "dqn": _dqn, "td3": _td3, "sac": _sac}[name](job, action_space)
    arguments["policy_kwargs"] |= _jax_policy(agent) if _is_jax(job) else _torch_policy(agent)
    return name.upper(), arguments | {"gamma": agent["discount"], "batch_size": agent["batch_size"]}


def follow_schedules(job, model):
    """Sets the noise and each optimiser's rate. The libraries schedule one rate for all, or none."""
    agent = job["agent"]
    if agent["name"] == "ppo":
        return
    if model.action_noise:
        model.action_noise.follow_schedule(model.num_timesteps)
    factor = scheduled(agent["learning_rate_factor"], model.num_timesteps)
    model._update_learning_rate = lambda *_, **__: None
    for setting, optimiser in _optimisers(job, model).items():
        if _is_jax(job):
            optimiser.hyperparams["learning_rate"] = np.float32(factor * agent[setting])
        else:
            optimiser.param_groups[0]["lr"] = factor * agent[setting]


def _optimisers(job, model):
    policy, name = model.policy, job["agent"]["name"]
    if name == "dqn":
        return {"learning_rate": policy.qf_state.opt_state if _is_jax(job) else policy.optimizer}
    if _is_jax(job):
        optimisers = [policy.actor_state.opt_state, policy.qf_state.opt_state]
    else:
        optimisers = [policy.actor.optimizer, policy.critic.optimizer]
        optimisers += [model.ent_coef_optimizer] if name == "sac" else []
    settings = ("policy_learning_rate", "critic_learning_rate", "temperature_learning_rate")
    return dict(zip(settings, optimisers, strict=False))


def _is_jax(job):
    return job["library"] == "sbx"


def _torch_policy(agent):
    activation = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[agent["network"]["activation"]]
    return {"activation_fn": activation, "optimizer_kwargs": {"fused": True}}


def _jax_policy(agent):
    import flax.linen
    import optax

    arguments = {"activation_fn": getattr(flax.linen, agent["network"]["activation"])}
    if agent["name"] in ("ddpg", "td3", "sac"):
        arguments["layer_norm"] = agent["network"]["critic_layer_norm"]
    if agent["name"] in ("ddpg", "td3", "dqn"):  # The others' rates can be changed as they are.
        arguments["optimizer_class"] = optax.inject_hyperparams(optax.adam, static_args=_ADAM_CONSTANTS)
    return arguments


_ADAM_CONSTANTS = ("b1", "b2", "eps", "eps_root")


def _ppo(job, action_space):
    agent = job["agent"]
    factor = agent["learning_rate_factor"]
    return {
        "learning_rate": lambda left: agent["learning_rate"] * scheduled(factor, (1 - left) * ENDLESS),
        "n_steps": cycle(job)[0],
        "n_epochs": agent["epochs"],
        "gae_lambda": agent["gae_lambda"],
        "clip_range": agent["clip"],
        "ent_coef": agent["entropy_bonus"],
        "vf_coef": agent["value_weight"],
        "max_grad_norm": agent["max_gradient_norm"] or math.inf,
        "policy_kwargs": {
            "net_arch": {"pi": agent["network"]["hidden"], "vf": critic_hidden(agent)},
            "log_std_init": math.log(agent["initial_std"]),
        },
    }


def _replay(job):
    length, updates = cycle(job)
    return {
        "buffer_size": job["capacity"],
        "learning_starts": job["agent"]["warmup_steps"],
        "n_steps": job["agent"]["n_step"],
        "train_freq": length,
        "gradient_steps": updates,
    }


def _dqn(job, action_space):
    agent, exploration = job["agent"], job["agent"]["exploration"]
    # Their targets move only between calls, so one move makes up for all of a call's.
    updates_per_move = max(cycle(job)[1], target_period(agent))
    arguments = _replay(job) | {
        "target_update_interval": round(updates_per_move * agent["batch_size"] / agent["replay_ratio"]),
        "tau": target_rate(agent, updates_per_move),
        "exploration_initial_eps": exploration["start"],
        "exploration_final_eps": exploration["end"],
        "exploration_fraction": exploration["steps"] / ENDLESS,
        "policy_kwargs": {"net_arch": agent["network"]["hidden"]},
    }
    return (
        arguments if _is_jax(job) else arguments | {"max_grad_norm": agent["max_gradient_norm"] or math.inf}
    )


def _actor_and_critics(job):
    agent = job["agent"]
    networks = {"pi": agent["network"]["hidden"], "qf": critic_hidden(agent)}
    return _replay(job) | {"policy_kwargs": {"net_arch": networks, "n_critics": agent["critics"]}}


def _td3(job, action_space):
    agent = job["agent"]
    return _actor_and_critics(job) | {
        "action_noise": BatchNoise(job, *action_space.shape),
        "policy_delay": agent["policy_delay"],
        "tau": target_rate(agent, 1 if _is_jax(job) else agent["policy_delay"]),
        "target_policy_noise": agent["target_noise"],
        "target_noise_clip": agent["target_noise_limit"],
    }


def _sac(job, action_space):
    agent = job["agent"]
    arguments = _actor_and_critics(job) | {
        "learning_rate": agent["temperature_learning_rate"],  # `follow_schedules` sets the others.
        "ent_coef": f"auto_{agent['initial_temperature']}",
        "target_entropy": agent["target_entropy"] * action_space.shape[0],
    }
    if _is_jax(job):
        return arguments | {"policy_delay": agent["policy_delay"], "tau": target_rate(agent, 1)}
    return arguments | {"target_update_interval": target_period(agent), "tau": agent["target_rate"]}
