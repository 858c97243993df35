"""Scores of the deep learners. Sections: `coin` (20 s), `kick` (1 minute), `classic` (3) and `lander` (4).

`lander` needs gymnasium[box2d]. Arguments such as `runner=ray` are passed on to every run.
"""

import sys
from typing import Any

from harness import over_seeds, report, train_and_score

ASSIGNMENTS = ["runner=local", *(argument for argument in sys.argv[1:] if "=" in argument)]


def measure(config: str, *assignments: str, **options: Any) -> dict[str, float]:
    print(config, *assignments, flush=True)
    return over_seeds(
        lambda seed: train_and_score(config, seed, [*ASSIGNMENTS, *assignments], **options), range(5)
    )


def against_published(config: str, score: float, steps: int) -> None:
    """The score and its step count are RL Baselines3 Zoo's."""
    means = measure(config)
    report("return", means["return"], at_least=score)
    report("steps", means["steps"], at_most=steps)


def coin() -> None:
    for drive in ("holonomic", "differential"):
        variants = {"random": {"env.kwargs.coin": "random"}}
        means = measure("coin-ppo", f"env.kwargs.drive={drive}", variants=variants)
        report("steps", means["steps"], at_most=20_000)
        report("seconds of training", means["seconds"], at_most=5)
        report("success", means["success"], at_least=0.99)
        report("success on random coins", means["random_success"], at_least=0.95)


def kick() -> None:
    extended = measure("kick-ddpg")
    report("seconds, start-up included", extended["wall_seconds"], at_most=180)
    report("goals", extended["success"], at_least=0.9)
    report("goals of the basic model", measure("kick-ddpg", "env.kwargs.model=basic")["success"])


def classic() -> None:
    against_published("cartpole-dqn", 500, 50_000)
    against_published("cartpole-ppo", 500, 100_000)
    against_published("acrobot-dqn", -77, 100_000)
    against_published("mountain-car-ddpg", 93.5, 300_000)


def lander() -> None:
    against_published("lander-ddpg", 230, 300_000)
    against_published("lander-sac", 260, 500_000)


if __name__ == "__main__":
    sections = {"coin": coin, "kick": kick, "classic": classic, "lander": lander}
    for name in [argument for argument in sys.argv[1:] if "=" not in argument] or sections:
        sections[name]()
