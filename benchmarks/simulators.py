"""How fast the built-in simulators run on one core: `python benchmarks/simulators.py`."""

import argparse
import time
import timeit

import gymnasium
import numpy as np

from distrl.envs.segmenter import ColourSegmenter

BATCH_SIZES = (1, 16, 256)
TASKS = {
    "Dribbling": ("distrl/Dribbling-v0", {}),
    "Kick": ("distrl/Kick-v0", {}),
    "Coin": ("distrl/Coin-v0", {}),
    "Navigation, static": ("distrl/Navigation-v0", {}),
    "Navigation, moving": ("distrl/Navigation-v0", {"obstacles": "moving"}),
}


def seconds_per_step(env_id: str, options: dict[str, str], num_envs: int, duration_s: float) -> float:
    """Processor time of one batch step under random actions, with the resets that it leads to."""
    batch = gymnasium.make_vec(env_id, num_envs, **options)
    batch.action_space.seed(0)
    script = [batch.action_space.sample() for _ in range(100)]
    batch.reset(seed=0)
    batch.step(script[0])  # Compiles, or loads the compiled code.

    steps, began = 0, time.process_time()
    while time.process_time() - began < duration_s:
        for actions in script:
            _, _, terminated, truncated, _ = batch.step(actions)
            ended = terminated | truncated
            if np.count_nonzero(ended):
                batch.reset(options={"reset_mask": ended})
        steps += len(script)
    return (time.process_time() - began) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="length of each measurement")
    duration_s = parser.parse_args().seconds

    print(f"{'task':<20}{'envs':>6}{'µs per batch':>15}{'decisions/s':>14}")
    for name, (env_id, options) in TASKS.items():
        for num_envs in BATCH_SIZES:
            step_s = seconds_per_step(env_id, options, num_envs, duration_s)
            print(f"{name:<20}{num_envs:>6}{step_s * 1e6:>15,.1f}{num_envs / step_s:>14,.0f}")

    segment = ColourSegmenter()
    frame = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    frame_s = timeit.timeit(lambda: segment(frame), timer=time.process_time, number=200) / 200
    print(f"\nColour segmenter: {frame_s * 1e3:.2f} ms per 640 × 480 frame")


if __name__ == "__main__":
    main()
