"""Users' own layers and critics, built so that a mistake in one is named before a run starts."""

import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from distrl.core.errors import InputError
from distrl.core.importing import import_attribute
from distrl.core.network import Layer


def own_layers(setting: str, path: str, argument: Any) -> list[Layer]:
    with _blamed_on(setting, path):
        layers = import_attribute(path)(argument)
        if not isinstance(layers, list | tuple) or not all(isinstance(layer, Layer) for layer in layers):
            raise InputError("it should return a list of layers from distrl.core.network")
    return list(layers)


def own_critic(path: str, features: int, action_size: int) -> nn.Module:
    with _blamed_on("critic", path):
        critic = import_attribute(path)(features, action_size)
        if not isinstance(critic, nn.Module):
            raise InputError("it should return a torch module")
        with torch.no_grad():
            shape = tuple(critic.eval()(torch.zeros(3, features), torch.zeros(3, action_size)).shape)
        if shape not in ((3,), (3, 1)):
            raise InputError(f"it should give one value for each row, but for 3 rows its shape is {shape}")
    return critic.train()


def check_names(layers: Sequence[Layer], inputs: Sequence[str]) -> None:
    """Weights are stored by their layer's name, so a second layer of that name would take the first's."""
    for name, count in Counter([*inputs, *(layer.name for layer in layers)]).items():
        if count > 1:
            raise InputError(f"agent.network: the name {name!r} is already taken: give each layer its own")


@contextmanager
def _blamed_on(setting: str, path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"agent.network.{setting}={path}: {error}") from error
    except Exception as error:
        raise InputError(f"agent.network.{setting}={path} failed:\n{traceback.format_exc()}") from error
