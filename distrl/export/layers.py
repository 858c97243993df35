"""The ONNX interpreter of `distrl.core.network`."""

from collections.abc import Callable

import numpy as np

from distrl.acting.layers import LAYER_NORM_EPSILON
from distrl.export import features
from distrl.export.site import Site

_END = 2**31 - 1  # Of any axis.


def _operator(name: str, **attributes: int) -> Callable[..., str]:
    return lambda site, *inputs: site.graph(name, *inputs, **attributes)


def _dense(site: Site, x: str) -> str:
    return site.graph("Gemm", x, site.weight("weight"), site.weight("bias"))


def _layer_norm(site: Site, x: str) -> str:
    weight, bias = site.weight("weight"), site.weight("bias")
    return site.graph("LayerNormalization", x, weight, bias, epsilon=LAYER_NORM_EPSILON)


def _constant(site: Site, x: str) -> str:
    graph = site.graph
    return graph("Expand", site.weight("value"), graph("Concat", graph("Shape", x, end=1), [1], axis=0))


def _pixels(site: Site, x: str) -> str:
    graph = site.graph
    layout, low, high, step = (site.layer.options[name] for name in ("layout", "low", "high", "step"))
    x = graph.cast(x, np.float32)
    if layout == "HW":
        x = graph("Unsqueeze", x, [1])
    elif layout == "HWC":
        x = graph("Transpose", x, perm=[0, 3, 1, 2])
    if step > 1:
        x = graph("Slice", x, [step // 2] * 2, [_END] * 2, [2, 3], [step] * 2)
    return graph("Div", graph("Sub", x, float(low)), float(high - low))


def _stack(site: Site, x: str) -> str:
    graph, name, earlier = site.graph, site.layer.name, site.layer.options["frames"] - 1
    _, kept, *sides = site.memories[name].shape
    if not kept:  # One frame, or a vector with no entries.
        return x
    past, begun = site.recall(name), site.recall(f"{name}_begun")
    going_on = graph.reshape(graph("Greater", begun, 0.0), 1, *[1] * len(sides))
    stacked = graph(
        "Concat", graph("Where", going_on, past, graph("Concat", *[x] * earlier, axis=1)), x, axis=1
    )
    site.remember(name, graph.slice(stacked, kept // earlier, _END))
    site.remember(f"{name}_begun", graph("Max", begun, 1.0))
    return stacked


def _conv(site: Site, x: str) -> str:
    strides = [site.layer.options["stride"]] * 2
    return site.graph("Conv", x, site.weight("weight"), site.weight("bias"), strides=strides)


def _lstm(site: Site, x: str) -> str:
    """One step, written out: more runtimes have these operators than ONNX's LSTM."""
    graph, units, memory = site.graph, site.layer.options["units"], site.recall(site.layer.name)
    hidden, cell = (graph("Gather", memory, half, axis=1) for half in (0, 1))
    gates = graph(
        "Add",
        graph("Gemm", x, site.weight("weight_ih_l0"), site.weight("bias_ih_l0"), transB=1),
        graph("Gemm", hidden, site.weight("weight_hh_l0"), site.weight("bias_hh_l0"), transB=1),
    )
    admit, keep, new, show = (
        graph(function, graph.slice(gates, number * units, (number + 1) * units))
        for number, function in enumerate(("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"))
    )
    cell = graph("Add", graph("Mul", keep, cell), graph("Mul", admit, new))
    hidden = graph("Mul", show, graph("Tanh", cell))
    site.remember(site.layer.name, graph.reshape(graph("Concat", hidden, cell, axis=1), 2, units))
    return hidden


OPS: dict[str, Callable[..., str]] = {
    "dense": _dense,
    "relu": _operator("Relu"),
    "tanh": _operator("Tanh"),
    "layer_norm": _layer_norm,
    "concat": _operator("Concat", axis=1),
    "constant": _constant,
    "pixels": _pixels,
    "stack": _stack,
    "conv": _conv,
    "flatten": _operator("Flatten"),
    "lstm": _lstm,
    **features.OPS,
}
