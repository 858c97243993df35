"""Time to a solved policy, evaluations included, beside the peers. About 40 minutes.

Sections: `pendulum`, `cartpole`, `acrobot`, `lander` (it needs gymnasium[box2d]) and `dribbling`.
"""

import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from contest import peers_for, train_peer
from harness import report, train_and_score

from distrl.runtime.config.loading import load_config

SEEDS = range(5)
RUNNERS = ("local", "processes")
CLOCKS = {"with start-up": "wall_seconds", "without": "seconds"}
# A peer is stopped once it is sure to be this many times slower, but never within the first seconds.
PATIENCE = {"published": (12, 45), "ours": (3, 15)}

Runs = list[dict[str, float]]


@dataclass(frozen=True)
class Task:
    config: str
    target: float
    episodes: int
    every_steps: int
    published_every_steps: int  # Those settings learn more from each step, so they are evaluated sooner.


TASKS = {
    "pendulum": Task("pendulum-ddpg", -200, 100, 3_200, 1_000),
    "cartpole": Task("cartpole-ppo", 475, 32, 4_096, 4_096),
    "acrobot": Task("acrobot-dqn", -100, 32, 4_096, 2_048),
    "lander": Task("lander-ddpg", 200, 32, 16_384, 4_096),
    "dribbling": Task("dribbling-ddpg", -160, 256, 65_536, 4_096),  # About 90% of top speed, 10% faults.
}


def over_seeds(train: Callable[..., dict[str, float]]) -> Runs:
    """Ends early once most seeds are unsolved, as the median then is."""
    runs: Runs = []
    for seed in SEEDS:
        runs.append(train(seed=seed))
        if sum(not run["solved"] for run in runs) > len(SEEDS) / 2:
            break
    return runs


def median(runs: Runs, clock: str) -> tuple[float, bool]:
    """And whether it is exact. An unsolved run needed longer than it ran; one not made counts as instant."""
    unmade = len(SEEDS) - len(runs)
    least = statistics.median([run[clock] for run in runs] + [0] * unmade)
    return least, least == statistics.median(
        [run[clock] if run["solved"] else math.inf for run in runs]
    ) and not unmade


def show(name: str, runs: Runs) -> None:
    medians = [median(runs, clock) for clock in CLOCKS.values()]
    both = " and ".join(f"{'' if exact else 'over '}{seconds:.2f} s" for seconds, exact in medians)
    each = ", ".join(
        f"{'' if run['solved'] else '>'}{run['wall_seconds']:.1f} s ({run['steps']:,})" for run in runs
    )
    print(f"  {name}: {both}, with and without start-up. Each seed, and its steps: {each}", flush=True)


def compare(name: str, task: Task) -> None:
    shipped = load_config(task.config)
    changes = {"stop.return": task.target, "stop.steps": 2 * shipped.stop.steps}
    changes |= {
        "eval.episodes": task.episodes,
        "eval.envs": task.episodes,
        "eval.every_steps": task.every_steps,
    }
    changes["agent.exploration.steps"] = shipped.agent.exploration.steps  # Or it would follow the new stop.
    config, assignments = (
        load_config(task.config, changes),
        [f"{key}={value}" for key, value in changes.items()],
    )
    print(f"{name}: {task.config} to a return of {task.target}", flush=True)
    ours: list[Runs] = []
    for runner in RUNNERS:
        train = partial(train_and_score, task.config, assignments=[*assignments, f"runner={runner}"])
        ours.append(over_seeds(train))
        show(f"distrl, {runner}", ours[-1])
        returns = [run["return"] for run in ours[-1]]
        report("    its policies' median return on 100 other episodes", statistics.median(returns))

    def our_seconds(clock: str) -> float:
        """With the quicker runner, among those that solved the task."""
        return min(
            seconds if exact else math.inf for seconds, exact in (median(runs, clock) for runs in ours)
        )

    def patience(settings: str) -> float:
        factor, least = PATIENCE[settings]
        return max(factor * our_seconds("wall_seconds"), least)

    def verdict(rival: str, groups: list[Runs], target: float) -> None:
        for label, clock in CLOCKS.items():
            seconds, exact = min(median(runs, clock) for runs in groups)
            ratio = seconds / our_seconds(clock)
            report(f"    {rival} over ours, {label}{'' if exact else ', more than'}", ratio, at_least=target)

    options = {"published": True, "algorithm": config.agent.name, "every_steps": task.published_every_steps}
    published = over_seeds(partial(train_peer, "SB3", config, 2, patience("published"), **options))
    show("SB3, published settings", published)
    verdict("published", [published], 10)

    groups: list[Runs] = []
    for peer in peers_for(config):
        # Nor is there need to wait beyond the fastest so far.
        seconds = min([patience("ours"), *(median(runs, "wall_seconds")[0] for runs in groups)])
        groups.append(over_seeds(partial(train_peer, peer, config, 2 if peer == "SBX" else 1, seconds)))
        show(f"{peer}, our settings", groups[-1])
    verdict("the fastest peer", groups, 2)


if __name__ == "__main__":
    chosen = sys.argv[1:]
    for name in chosen or TASKS:
        compare(name, TASKS[name])
