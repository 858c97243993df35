"""The state in a custom learner's attributes that `nn.Module.state_dict` omits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from distrl.agents.deep.graph import arrays_of, load_arrays

Stateful = Tensor | nn.Module | torch.optim.Optimizer


def find_unregistered_state(learner: nn.Module) -> dict[str, Stateful]:
    """Return the plain tensors, `torch.optim` optimisers and modules in containers, by path."""
    registered = {id(item) for item in (*learner.modules(), *learner.parameters(), *learner.buffers())}
    return {path: item for path, item in _walk("", vars(learner)) if id(item) not in registered}


def save_unregistered_state(learner: nn.Module) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for path, item in find_unregistered_state(learner).items():
        if isinstance(item, torch.optim.Optimizer):
            by_parameter = {str(index): values for index, values in item.state_dict()["state"].items()}
            state[path] = tree_map_only(Tensor, _copy_to_array, by_parameter)
        else:
            state[path] = arrays_of(item) if isinstance(item, nn.Module) else _copy_to_array(item)
    return state


def load_unregistered_state(learner: nn.Module, state: dict[str, Any]) -> None:
    for path, item in find_unregistered_state(learner).items():
        if path not in state:
            continue
        if isinstance(item, torch.optim.Optimizer):
            by_parameter = {int(index): values for index, values in state[path].items()}
            # The learning rates stay those of the settings, so that a run can resume with others.
            item.load_state_dict(
                item.state_dict() | {"state": tree_map_only(np.ndarray, torch.tensor, by_parameter)}
            )
        elif isinstance(item, nn.Module):
            load_arrays(item, state[path])
        else:
            item.detach().copy_(torch.tensor(state[path]))


def _copy_to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", copy=True).numpy()


def _walk(path: str, value: Any) -> Iterator[tuple[str, Stateful]]:
    if isinstance(value, Stateful):
        yield path, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(f"{path}/{key}", item)
