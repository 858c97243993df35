"""Reads a script's job, and works out what its `agent`, distrl's settings, mean to a peer."""

import json
import os
import sys

import torch


def read_job():
    """Also sets the process up for speed, on the job's number of threads."""
    job = {"threads": 1, "seed": 0, "env_kwargs": {}} | json.loads(sys.argv[1])
    if hasattr(os, "sched_setaffinity"):  # JAX takes every core that it may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-job["threads"] :])
    torch.set_num_threads(job["threads"])
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")  # TF32, as JAX and distrl use.
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)
    return job


def cycle(job):
    """The steps of each environment, and the updates that follow them."""
    agent, envs = job["agent"], job["envs"]
    if agent["name"] == "ppo":
        length = agent["rollout_steps"] // envs
        return length, agent["epochs"] * -(-length * envs // agent["batch_size"])
    updates_per_step = agent["replay_ratio"] / agent["batch_size"]
    length = max(1, round(agent["batches_per_call"] / updates_per_step / envs))
    return length, round(length * envs * updates_per_step)


def scheduled(schedule, steps):
    if schedule is None:
        return 1.0
    if schedule["decay"] != "linear" or schedule["episodes"] or schedule["floor"] is not None:
        raise ValueError(f"the peers take only linear schedules over steps, not {schedule}")
    progress = min(steps / schedule["steps"], 1) if schedule["steps"] else 0
    return schedule["start"] + progress * (schedule["end"] - schedule["start"])


def target_period(agent):
    """Updates between two moves of distrl's target networks."""
    return agent["target_period"] * agent.get("policy_delay", 1)


def target_rate(agent, every):
    """The τ with which targets that move once in `every` updates keep the pace of distrl's."""
    return 1 - (1 - agent["target_rate"]) ** (every / target_period(agent))


def critic_hidden(agent):
    return agent["network"]["critic_hidden"] or agent["network"]["hidden"]
