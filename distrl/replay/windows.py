"""Builds training batches by following a store's links.

With T steps to a window and n windows, a batch has these columns, time first. Each has one more axis in
front, which counts the batches.

| column | shape | meaning |
|---|---|---|
| each observation column | [T + 1, n × frames, ...] | The frames of a stack are adjacent, oldest first. |
| `action` | [T, n, size] | |
| `reward` | [T, n] | The discounted sum of up to `n_step` rewards. |
| `discount` | [T, n] | What the value after them is worth: γ to their number, or 0 after termination. |
| `bootstrap` | [T, n] | Only if T > 1: the place in the window of the observation after them. |
| `weight` | [T, n] | Only if T > 1: 0 for burn-in and padding, otherwise 1. |

Where T is 1, the second observation is the one to bootstrap from.
"""

import numpy as np

from distrl.core.demand import Windows
from distrl.core.spaces import Columns
from distrl.replay.store import Store


def gather(store: Store, ids: np.ndarray, rows: np.ndarray, demand: Windows) -> Columns:
    """The windows whose first trained steps are `ids`, [batches, n], which have these `rows`."""
    if demand.length == 1:
        path, steps = _transitions(store, ids, rows, demand)
    else:
        path, steps = _sequences(store, ids, demand)
    stack = [path.swapaxes(0, 1)]
    for _ in range(demand.frames - 1):
        stack.insert(0, _step_back(store, stack[0]))
    observations = store.take_observations(np.stack(stack, axis=-1).reshape(len(ids), len(path), -1))
    return observations | {name: np.ascontiguousarray(one.swapaxes(0, 1)) for name, one in steps.items()}


def load_kernels(store: Store, demand: Windows) -> None:
    """Ahead of the first batch. The store may be empty."""
    if demand.length == 1:
        ids = np.zeros((1, 1), np.int64)
        _transitions(store, ids, store.take(ids), demand)


def _step_back(store: Store, ids: np.ndarray) -> np.ndarray:
    """The rows before these. An episode's first row stands in for those before it."""
    previous = store.take(ids)["previous"]
    return np.where(previous >= store.oldest, previous, ids)


def _transitions(
    store: Store, ids: np.ndarray, first: np.ndarray, demand: Windows
) -> tuple[np.ndarray, Columns]:
    factor = np.float32(demand.discount)
    last, reward, discount = first["next"].copy(), first["reward"].copy(), factor * ~first["terminated"]
    if demand.n_step > 1:
        from distrl.replay.returns import add_step  # Single steps need not wait for numba.

        for _ in range(demand.n_step - 1):
            add_step(*store.locate(last.ravel()), factor, last.ravel(), reward.ravel(), discount.ravel())
    steps = {"action": first["action"][None], "reward": reward[None], "discount": discount[None]}
    return np.stack([ids, last]), steps


def _sequences(store: Store, ids: np.ndarray, demand: Windows) -> tuple[np.ndarray, Columns]:
    for _ in range(demand.burn_in):
        ids = _step_back(store, ids)
    path, taken = [ids], []
    for _ in range(demand.length):
        taken.append(store.take(path[-1]))
        path.append(np.where(taken[-1]["next"] > 0, taken[-1]["next"], path[-1]))
    rows = np.stack(taken)
    is_step = rows["next"] > 0
    place = np.arange(demand.length)[:, None, None]
    # A window that opens an episode starts from the true recurrent state, and needs no burn-in.
    trained = is_step & ((place >= demand.burn_in) | rows["first"][0])

    rewards = rows["reward"] * is_step
    factors = np.where(is_step, np.float32(demand.discount) * ~rows["terminated"], np.float32(1))
    reward, discount = rewards.copy(), factors.copy()
    for ahead in range(1, min(demand.n_step, demand.length)):
        reward[:-ahead] += discount[:-ahead] * rewards[ahead:]
        discount[:-ahead] *= factors[ahead:]
    return np.stack(path), {
        "action": rows["action"],
        "reward": reward,
        "discount": discount,
        "bootstrap": np.minimum(place + demand.n_step, is_step.sum(axis=0)),
        "weight": trained.astype(np.float32),
    }
