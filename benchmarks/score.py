"""Trains any config over several seeds and prints its test scores.

python benchmarks/score.py dribbling-ddpg-thesis runner=local --seeds 5
"""

import argparse

from harness import TEST_EPISODES, over_seeds, train_and_score

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("assignments", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=TEST_EPISODES)
    given = parser.parse_args()
    print(given.config, *given.assignments)
    over_seeds(
        lambda seed: train_and_score(given.config, seed, given.assignments, given.episodes),
        range(given.first_seed, given.first_seed + given.seeds),
    )
