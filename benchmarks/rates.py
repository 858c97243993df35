"""Steps a second of whole training at equal settings, beside the peers. About 20 minutes.

Sections: `small` (64 × 64 networks) and `large` (256 × 256). Names of algorithms choose among those.
"""

import itertools
import statistics
import sys
from functools import partial

import torch
from contest import peers_for, train_peer
from harness import described, report, seconds_per_call
from torch.utils._python_dispatch import TorchDispatchMode
from update import filled, steady_rates, update_seconds

from distrl.runtime.config.loading import load_config

ENVS = {
    "ddpg": "Pendulum-v1",
    "td3": "Pendulum-v1",
    "sac": "Pendulum-v1",
    "dqn": "CartPole-v1",
    "ppo": "CartPole-v1",
}
WIDTHS = {"small": 64, "large": 256}
ROUNDS, SECONDS = 3, 2.5
OUR_WAYS = {
    "processes": {"runner": "processes"},
    "on Ray": {"runner": "ray"},
    "local, 2 threads": {"threads": 2},
}


def settings(algorithm: str, width: int) -> dict[str, object]:
    """The defaults, less what some peer lacks, so that none does less work than another."""
    agent: dict[str, object] = {"name": algorithm, "network.hidden": [width, width]}
    if algorithm != "ppo":
        agent |= {"n_step": 1, "replay_ratio": 32, "warmup_steps": 512}
    agent |= {"sac": {"policy_delay": 1}, "dqn": {"double_q": False}}.get(algorithm, {})
    return {
        "env.id": ENVS[algorithm],
        "agent": agent,
        "runner": "local",
        "device": "cpu",
        "eval.source": "none",
    }


class Products(TorchDispatchMode):
    """Notes the shapes of the matrix products that torch runs."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: list[tuple[torch.Size, torch.Size]] = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self.shapes.append((args[-2].shape, args[-1].shape))
        return op(*args, **kwargs or {})


def products_seconds(given: dict[str, object], threads: int) -> float:
    """The products of one update alone, each in the faster of torch's two libraries, MKL and oneDNN."""
    trainer, experience = filled(given | {"agent.capture": False, "threads": threads})
    with Products() as products:
        updates = trainer.step(0, 0, *experience(2))[1].updates
    seconds = 0.0
    for left, right in set(products.shapes):
        a, b, linear = torch.ones(left), torch.ones(right), torch.ops.mkldnn._linear_pointwise
        ways = [partial(torch.mm, a, b), partial(linear, a, b.t(), None, "none", [], "")]
        seconds += products.shapes.count((left, right)) * min(seconds_per_call(way, 0.05) for way in ways)
    return seconds / updates


def compare(algorithm: str, size: str) -> None:
    given = settings(algorithm, WIDTHS[size])
    config = load_config(given)
    # Each library's ways of using two cores. It goes on with the one that was best in the first round.
    ways = {
        "distrl": {way: partial(steady_rates, given | changes, SECONDS) for way, changes in OUR_WAYS.items()}
    }
    for name in peers_for(config):
        ways[name] = {f"{n} thread(s)": partial(train_peer, name, config, n, SECONDS) for n in (1, 2)}
    best, runs = {}, {}
    for name, tries in ways.items():
        first = {way: measure() for way, measure in tries.items()}
        best[name] = max(first, key=lambda way: first[way]["updates_per_second"])
        runs[name] = [first[best[name]]]

    def rate(name: str, key: str = "steps_per_second") -> float:
        return statistics.median(run[key] for run in runs[name])

    rivals = sorted(peers_for(config), key=rate, reverse=True)
    for _, name in itertools.product(range(ROUNDS - 1), ["distrl", *rivals[:2]]):
        runs[name].append(ways[name][best[name]]())

    print(f"{algorithm}, {size} networks, steps/s")
    for name in ["distrl", *rivals]:
        steps = described([run["steps_per_second"] for run in runs[name]])
        ratio = rate(name, "updates_per_second") / rate(name)
        print(f"  {name}, {best[name]}: {steps}, at {ratio:.3f} updates a step")
    # By updates, since on Ray the steps can run a little ahead of them.
    ours, *theirs = (rate(name, "updates_per_second") for name in ["distrl", *rivals])
    report("  over the fastest peer", ours / max(theirs), at_least=2 if size == "small" else 1)
    if size == "large":
        alone = products_seconds(given, OUR_WAYS[best["distrl"]].get("threads", 1))
        share = 1 / ours / alone
        report(
            f"  time over that of the products alone, {1e6 * alone:,.0f} µs an update", share, at_most=1.25
        )


if __name__ == "__main__":
    chosen = sys.argv[1:]
    update_seconds(settings("ddpg", 64) | {"threads": 2})  # The first run on a machine compiles the kernels.
    for size in [size for size in WIDTHS if size in chosen] or WIDTHS:
        for algorithm in [name for name in ENVS if name in chosen] or ENVS:
            compare(algorithm, size)
