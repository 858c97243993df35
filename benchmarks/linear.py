"""The linear learners against their targets: `python benchmarks/linear.py [SECTION ...] [key=value ...]`."""

import argparse
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from harness import over_seeds, report, seconds_per_call, train_and_score
from threadpoolctl import threadpool_limits

from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.env_factory import EnvFactory
from distrl.acting.policy import Policy
from distrl.core.chunk import Chunk
from distrl.core.snapshot import Snapshot
from distrl.runtime.config.loading import load_config

KERNELS = ("rbf", "gaussian", "epanechnikov", "cosine", "triangular")
BASIC_KICK = ("env.kwargs.model=basic", "agent.features.bases=[15,11,13]", "agent.features.separate=[]")


def kick_experience(chunks: int, steps: int) -> tuple[Snapshot, list[Chunk]]:
    """The chunks that the thesis's learner collects after some learning, with ε at 0.05."""
    config = load_config("kick-sarsa-thesis")
    factory, envs = EnvFactory(config.env), 16
    env = factory.make()
    spaces = factory.spaces(env.observation_space, env.action_space)
    collector, learner = Collector(CollectorPlan(factory, envs, seed=0)), config.agent.build(spaces, 0, "cpu")
    exploration, collected = config.agent.exploration_at(0, config.agent.exploration.episodes, False), []
    for _ in range(100 + chunks):
        snapshot = Snapshot(spaces, learner.model(), exploration)
        collected.append(collector.step(snapshot, steps)[0])
        learner.update(collected[-1])
    return snapshot, collected[-chunks:]


def workloads(kernel: str, trained: Snapshot, chunks: list[Chunk]) -> dict[str, tuple[Callable, int]]:
    """Each kind of work as a function, and how many times one call does it."""
    agent = load_config("kick-sarsa-thesis", {"agent.features.kind": kernel}).agent
    learner, replayed = agent.build(trained.spaces, 0, "cpu"), itertools.cycle(chunks)
    learner.start_from(trained.model)
    snapshot, vectors = Snapshot(trained.spaces, learner.model()), chunks[0].observations["vector"][:256]
    return {
        "learning step": (lambda: learner.update(next(replayed)), len(chunks[0])),
        "action in a batch": (
            partial(Policy(snapshot, len(vectors)).decide, {"vector": vectors}),
            len(vectors),
        ),
        "single action": (partial(Policy(snapshot).act, vectors[-1]), 1),
    }


@threadpool_limits.wrap(1)
def speed(score) -> None:
    """Finite-support kernels against full RBFs on the kick grid (25 s)."""
    experience = kick_experience(chunks=40, steps=1024)
    loads = {kernel: workloads(kernel, *experience) for kernel in KERNELS}
    for work in loads["rbf"]:
        costs = dict.fromkeys(KERNELS, math.inf)
        for _, kernel in itertools.product(range(7), KERNELS):  # In turns, so that all meet the same load.
            function, count = loads[kernel][work]
            costs[kernel] = min(costs[kernel], seconds_per_call(function, 0.15, rounds=1) / count)
        print(f"µs per {work}:", *(f" {kernel} {cost * 1e6:.2f}" for kernel, cost in costs.items()))
        target = 26 if work == "learning step" else None
        report("  rbf over gaussian", costs["rbf"] / costs["gaussian"], at_least=target)


def dribbling(score) -> None:
    """The tuned configs, and their steps per second (4 minutes)."""
    for config, v_avg, fault_rate in [
        ("dribbling-actor-critic", 0.90, 0.19),
        ("dribbling-sarsa", 0.85, 0.20),
    ]:
        means = score(config)
        report("v_avg", means["v_avg"], at_least=v_avg)
        report("fault_rate", means["fault_rate"], at_most=fault_rate)
        report("seconds, with start-up", means["wall_seconds"], at_most=60)
        report("steps per second, with start-up", means["steps"] / means["wall_seconds"], at_least=100_000)


def kick(score) -> None:
    """The tuned config, in the extended and the basic model (2 minutes)."""
    means = score("kick-sarsa")
    report("goals", means["success"], at_least=0.55)
    report("seconds, with start-up", means["wall_seconds"], at_most=180)
    report("goals in the basic model", score("kick-sarsa", *BASIC_KICK)["success"])


def classics(score) -> None:
    """MountainCar and CliffWalking (1 minute)."""
    report("MountainCar", score("mountain-car-sarsa")["return"], at_least=-115)
    report("CliffWalking", score("cliff-walking-q-learning")["return"], at_least=-13)


def thesis(score) -> None:
    """The thesis's settings, in one process (7 minutes)."""
    for config in ("dribbling-actor-critic-thesis", "dribbling-sarsa-thesis", "kick-sarsa-thesis"):
        score(config, "runner=local")


def kernels(score) -> None:
    """Each kernel, and the basic model, on the thesis's kick with 16 robots at once (3 minutes)."""
    at_once = ("runner=local", "collect.envs=16", "agent.steps_per_update=128", "eval.source=none")
    for kernel in KERNELS:
        score("kick-sarsa-thesis", *at_once, f"agent.features.kind={kernel}")
    score("kick-sarsa-thesis", *at_once, *BASIC_KICK)


SECTIONS = {section.__name__: section for section in (speed, dribbling, kick, classics, thesis, kernels)}


def mean_scores(seeds: int, common: Sequence[str], config: str, *own: str) -> dict[str, float]:
    print(config, *own, *common, flush=True)
    return over_seeds(lambda seed: train_and_score(config, seed, [*own, *common]), range(seeds))


if __name__ == "__main__":
    listing = "\n".join(f"{name:<11}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="SECTION | key=value")
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    assignments = [word for word in given.words if "=" in word]
    for name in [word for word in given.words if "=" not in word] or SECTIONS:
        SECTIONS[name](partial(mean_scores, given.seeds, assignments))
