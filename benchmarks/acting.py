"""One action, and collection from Gymnasium environments beside RLlib, on one core. About 4 minutes."""

from contextlib import closing
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
from harness import described, report, seconds_of, seconds_per_call
from peer_runs import run_peer
from threadpoolctl import threadpool_limits

from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.policy import Policy
from distrl.core.snapshot import Snapshot
from distrl.runtime import preflight
from distrl.runtime.config.loading import load_config

HIDDEN, STEPS = [64, 64], 4096
ROUNDS, CHUNKS = 3, 31


def prepared(agent: str, env_id: str, hidden: list[int], envs: int = 1) -> tuple[CollectorPlan, Snapshot]:
    config = load_config(agent, {"env.id": env_id, "agent.network.hidden": hidden})
    factory, spaces = preflight.probe(config)
    model = config.agent.build(spaces, 0, "cpu").model()
    return CollectorPlan(factory, envs, 0), Snapshot(spaces, model, config.agent.exploration_at(0, 0, False))


def one_action() -> None:
    policy = Policy(prepared("ddpg", "distrl/Dribbling-v0", [200, 200])[1])
    observation = np.array([300, 0.1, 0.1], np.float32)
    report("policy.act, 200 × 200, µs", 1e6 * seconds_per_call(lambda: policy.act(observation)), at_most=25)


def collection(agent: str, env_id: str, envs: int) -> None:
    env = gym.make(env_id, disable_env_checker=True)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(STEPS)]

    def bare() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    plan, snapshot = prepared(agent, env_id, HIDDEN, envs)
    rates, shares, leads = [], [], []
    with closing(Collector(plan)) as collector:
        collect = partial(collector.step, snapshot, STEPS)
        collect()
        for _ in range(ROUNDS):
            # A shared host's speed drifts within seconds, so each chunk has a bare run right after it.
            pairs = [(seconds_of(collect), seconds_of(bare)) for _ in range(CHUNKS)]
            rates.append(STEPS / median(ours for ours, _ in pairs))
            shares.append(median(theirs / ours for ours, theirs in pairs))
            rllib = run_peer("ray_rllib.py", task="collect", env=env_id, envs=envs, hidden=HIDDEN)
            leads.append(rates[-1] / rllib["steps_per_second"])
    print(f"{envs} of {env_id}: {described(rates)} steps/s")
    report(f"  over the bare rate, {described(shares, 2)}", median(shares), at_least=0.7)
    report(f"  over RLlib, {described(leads, 1)}", median(leads), at_least=5)


if __name__ == "__main__":
    with threadpool_limits(1):
        one_action()
        for job in (("dqn", "CartPole-v1"), ("ddpg", "Pendulum-v1"), ("dqn", "Acrobot-v1")):
            for envs in (16, 64):
                collection(*job, envs)
