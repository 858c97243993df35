"""A network as data: a list of primitive layers that NumPy, torch and ONNX each interpret.

A layer reads named values and writes one. A network starts from the observation's columns, and its result
is the last layer's. The weights of the layer `name` are called `name.weight`, `name.bias` and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Layer:
    op: str
    name: str
    inputs: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)


def dense(name: str, source: str, units: int, gain: float = 1.0) -> Layer:
    """x @ weight + bias. `gain` scales the initial weights, which are Xavier's."""
    return Layer("dense", name, (source,), {"units": units, "gain": gain})


def activation(name: str, source: str, function: Literal["relu", "tanh"] = "relu") -> Layer:
    return Layer(function, name, (source,))


def layer_norm(name: str, source: str) -> Layer:
    return Layer("layer_norm", name, (source,))


def concat(name: str, *sources: str) -> Layer:
    return Layer("concat", name, sources)


def constant(name: str, source: str, units: int, value: float = 0.0) -> Layer:
    """A learned row that depends on nothing, repeated for each row of `source`."""
    return Layer("constant", name, (source,), {"units": units, "value": value})


def pixels(
    name: str, source: str, layout: Literal["HW", "HWC", "CHW"], low: float, high: float, step: int = 1
) -> Layer:
    """An image column as [n, channels, height, width], with `low` to `high` mapped onto 0 to 1. Of each
    square of `step` × `step` pixels it keeps the middle one."""
    return Layer("pixels", name, (source,), {"layout": layout, "low": low, "high": high, "step": step})


def stack(name: str, source: str, frames: int) -> Layer:
    """The last `frames` values side by side, oldest first. An episode's first stands in for earlier ones."""
    return Layer("stack", name, (source,), {"frames": frames})


def conv(name: str, source: str, channels: int, kernel: int, stride: int) -> Layer:
    return Layer("conv", name, (source,), {"channels": channels, "kernel": kernel, "stride": stride})


def flatten(name: str, source: str) -> Layer:
    return Layer("flatten", name, (source,))


def lstm(name: str, source: str, units: int) -> Layer:
    return Layer("lstm", name, (source,), {"units": units})


def mlp(
    name: str,
    source: str,
    hidden: Sequence[int],
    function: Literal["relu", "tanh"] = "relu",
    normalised: bool = False,
) -> list[Layer]:
    """Dense layers, each followed by an optional layer norm and the activation."""
    layers: list[Layer] = []
    for depth, units in enumerate(hidden):
        layers.append(dense(f"{name}_dense{depth}", last_name(layers, source), units))
        if normalised:
            layers.append(layer_norm(f"{name}_norm{depth}", layers[-1].name))
        layers.append(activation(f"{name}_{function}{depth}", layers[-1].name, function))
    return layers


def last_name(layers: Sequence[Layer], source: str) -> str:
    """The name of what `layers` make of `source`."""
    return layers[-1].name if layers else source
