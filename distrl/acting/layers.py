"""The NumPy interpreter of `distrl.core.network`. Values have one leading axis, the stream."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from distrl.acting import features
from distrl.core.errors import InputError
from distrl.core.network import Layer
from distrl.core.snapshot import Model
from distrl.core.spaces import Columns

LAYER_NORM_EPSILON = 1e-5

Function = Callable[..., np.ndarray]
Weights = Callable[[str], np.ndarray]


class Network:
    """Runs a model's layers. Recurrent ones read and replace their entry of `state`, which starts empty."""

    def __init__(self, model: Model, state: Columns) -> None:
        self._normaliser = model.normaliser
        self._program = []
        for layer in model.layers:
            if layer.op not in OPS:
                raise InputError(f"the policy uses a {layer.op!r} layer, which this distrl does not have")
            function = OPS[layer.op](layer, partial(_weight, model, layer), state)
            self._program.append((layer.name, function, layer.inputs))

    def __call__(self, observations: Columns) -> np.ndarray:
        values = dict(observations)
        if self._normaliser:
            values["vector"] = self._normaliser(values["vector"])
        for name, function, inputs in self._program:
            if len(inputs) == 1:
                values[name] = result = function(values[inputs[0]])
            else:
                values[name] = result = function(*[values[source] for source in inputs])
        return result


def _weight(model: Model, layer: Layer, name: str) -> np.ndarray:
    return model.weights[f"{layer.name}.{name}"]


def _dense(layer: Layer, weights: Weights, state: Columns) -> Function:
    weight, bias = weights("weight"), weights("bias")[None]  # For one stream, nothing is then broadcast.

    def dense(x: np.ndarray) -> np.ndarray:
        y = x.dot(weight)
        y += bias
        return y

    return dense


def _layer_norm(layer: Layer, weights: Weights, state: Columns) -> Function:
    weight, bias = weights("weight"), weights("bias")
    average = np.full((len(weight), 1), 1 / len(weight), np.float32)

    def layer_norm(x: np.ndarray) -> np.ndarray:
        centred = x - x.dot(average)
        return centred / np.sqrt(np.square(centred).dot(average) + LAYER_NORM_EPSILON) * weight + bias

    return layer_norm


def _constant(layer: Layer, weights: Weights, state: Columns) -> Function:
    row = weights("value")[None]
    return lambda x: row.repeat(len(x), axis=0)


def _pixels(layer: Layer, weights: Weights, state: Columns) -> Function:
    layout, low, high, step = (layer.options[name] for name in ("layout", "low", "high", "step"))
    kept = slice(step // 2, None, step)

    def pixels(x: np.ndarray) -> np.ndarray:
        x = x[:, None] if layout == "HW" else x.transpose(0, 3, 1, 2) if layout == "HWC" else x
        return (x[:, :, kept, kept].astype(np.float32) - low) / (high - low)

    return pixels


def _stack(layer: Layer, weights: Weights, state: Columns) -> Function:
    frames, begun = layer.options["frames"], f"{layer.name}_begun"

    def stack(x: np.ndarray) -> np.ndarray:
        stacked = np.concatenate([x] * frames, axis=1)
        if begun in state:
            going_on = state[begun] > 0
            stacked[going_on, : (frames - 1) * x.shape[1]] = state[layer.name][going_on]
        state[layer.name], state[begun] = stacked[:, x.shape[1] :].copy(), np.ones(len(x), np.float32)
        return stacked

    return stack


def _conv(layer: Layer, weights: Weights, state: Columns) -> Function:
    weight, bias = weights("weight"), weights("bias")
    stride = layer.options["stride"]

    def conv(x: np.ndarray) -> np.ndarray:
        patches = sliding_window_view(x, weight.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
        return (np.tensordot(patches, weight, ([1, 4, 5], [1, 2, 3])) + bias).transpose(0, 3, 1, 2)

    return conv


def _lstm(layer: Layer, weights: Weights, state: Columns) -> Function:
    from_input, from_hidden = weights("weight_ih_l0").T, weights("weight_hh_l0").T
    bias, units = weights("bias_ih_l0") + weights("bias_hh_l0"), layer.options["units"]

    def lstm(x: np.ndarray) -> np.ndarray:
        memory = state.get(layer.name, np.zeros((len(x), 2, units), np.float32))
        gates = (x.dot(from_input) + memory[:, 0].dot(from_hidden) + bias).reshape(len(x), 4, units)
        opened = 0.5 * np.tanh(0.5 * gates) + 0.5  # The sigmoid, in a form that cannot overflow.
        cell = opened[:, 1] * memory[:, 1] + opened[:, 0] * np.tanh(gates[:, 2])
        hidden = opened[:, 3] * np.tanh(cell)
        state[layer.name] = np.stack([hidden, cell], axis=1)
        return hidden

    return lstm


_ZERO = np.zeros((), np.float32)

OPS: dict[str, Callable[[Layer, Weights, Columns], Function]] = {
    "dense": _dense,
    "relu": lambda *_: partial(np.maximum, _ZERO),
    "tanh": lambda *_: np.tanh,
    "layer_norm": _layer_norm,
    "concat": lambda *_: lambda *parts: np.concatenate(parts, axis=1),
    "constant": _constant,
    "pixels": _pixels,
    "stack": _stack,
    "conv": _conv,
    "flatten": lambda *_: lambda x: x.reshape(len(x), -1),
    "lstm": _lstm,
    **features.OPS,
}
