"""The torch interpreter of `distrl.core.network`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from distrl.acting.layers import LAYER_NORM_EPSILON
from distrl.core.errors import InputError
from distrl.core.network import Layer

MAX_WEIGHT_COUNT = 1 << 27
_TENSOR_CORE_MULTIPLE = 8  # 16-bit products are several times slower on other widths.


class Graph(nn.Module):
    """Values are rows, [steps × windows, ...], time first. Only an LSTM needs to know `steps`.

    Until a `stack` layer joins them, the frames of a stack are adjacent rows, as replay delivers them.
    """

    def __init__(self, layers: Sequence[Layer], example: dict[str, Tensor]) -> None:
        """`example` holds one row of each input. With no layers, the graph gives its last input."""
        super().__init__()
        self.layers = tuple(layers)
        self.recurrent = any(layer.op == "lstm" for layer in layers)
        self._result = layers[-1].name if layers else list(example)[-1]
        self.multiplication_count = 0  # For one row.
        values = dict(example)
        for layer in layers:
            try:
                inputs = [values[name] for name in layer.inputs]
                self.add_module(layer.name, MODULES[layer.op](layer, inputs[0]))
                values[layer.name] = self._apply_layer(layer, inputs, 1)
                weight_count = sum(weight.numel() for weight in self.get_submodule(layer.name).parameters())
                self.multiplication_count += weight_count * values[layer.name].shape[2:].numel()
            except (KeyError, RuntimeError, ValueError) as error:
                raise InputError(f"cannot build {layer} from {', '.join(values)}: {error}") from error
        self.example = values[self._result].detach()

    def forward(self, steps: int = 1, **values: Tensor) -> Tensor:
        for layer in self.layers:
            values[layer.name] = self._apply_layer(layer, [values[name] for name in layer.inputs], steps)
        return values[self._result].float()

    def set_compute_dtype(self, dtype: torch.dtype, includes_output: bool) -> None:
        """Set the dtype of dense layers and convolutions. Actions and values need a float32 output layer."""
        modules = [module for module in self.children() if isinstance(module, Dense | Conv)]
        for module in modules if includes_output else modules[:-1]:
            module.compute_dtype = dtype

    def _apply_layer(self, layer: Layer, inputs: list[Tensor], steps: int) -> Tensor:
        module = self.get_submodule(layer.name)
        if isinstance(module, nn.LSTM):
            sequence = inputs[0].float().unflatten(0, (steps, -1))
            return (_unroll_lstm(module, sequence) if sequence.is_cuda else module(sequence)[0]).flatten(0, 1)
        return module(*inputs)


def _unroll_lstm(lstm: nn.LSTM, sequence: Tensor) -> Tensor:
    """Return the outputs, [steps, windows, units]. cuDNN would copy the weights out of their flat buffer."""
    input_weight, hidden_weight, *biases = lstm.parameters()
    hidden = cell = sequence.new_zeros(sequence.shape[1], lstm.hidden_size)
    outputs = []
    for input_gates in (sequence @ input_weight.T).unbind():
        hidden_gates = hidden @ hidden_weight.T
        hidden, cell, _ = torch.ops.aten._thnn_fused_lstm_cell(input_gates, hidden_gates, cell, *biases)
        outputs.append(hidden)
    return torch.stack(outputs)


def arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    """Copies: a tensor's own NumPy view would go on changing."""
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    """Copies in place, as a captured update needs. Arrays that the module has no place for are ignored."""
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})


class Dense(nn.Module):
    compute_dtype = torch.float32

    def __init__(self, layer: Layer, x: Tensor) -> None:
        super().__init__()
        if (count := x.shape[1] * layer.options["units"]) > MAX_WEIGHT_COUNT:
            raise ValueError(f"it has {count:,} weights, and the limit is {MAX_WEIGHT_COUNT:,}")
        weight = torch.empty(x.shape[1], layer.options["units"])
        self.weight = nn.Parameter(nn.init.xavier_uniform_(weight, layer.options["gain"]))
        self.bias = nn.Parameter(torch.zeros(layer.options["units"]))

    def forward(self, x: Tensor) -> Tensor:
        return apply_dense(x, self.weight, self.bias, self.compute_dtype)


def apply_dense(x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
    """Return x @ weight + bias. With a leading axis on `weight` and `bias`, it is one batched product."""
    x, weight, bias = x.to(dtype), weight.to(dtype), bias.to(dtype)
    if dtype != torch.float32 and (padding := -x.shape[-1] % _TENSOR_CORE_MULTIPLE):
        x, weight = nn.functional.pad(x, (0, padding)), nn.functional.pad(weight, (0, 0, 0, padding))
    if weight.ndim == 2:
        return torch.addmm(bias, x, weight)
    return torch.bmm(x.expand(len(weight), -1, -1), weight) + bias[:, None]


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


class Constant(nn.Module):
    def __init__(self, layer: Layer, x: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.full((layer.options["units"],), float(layer.options["value"])))

    def forward(self, x: Tensor) -> Tensor:
        return self.value.expand(len(x), -1)


class Pixels(nn.Module):
    def __init__(self, layer: Layer, x: Tensor) -> None:
        super().__init__()
        self.layout, self.low, self.high = (layer.options[name] for name in ("layout", "low", "high"))
        self.kept = slice(layer.options["step"] // 2, None, layer.options["step"])

    def forward(self, x: Tensor) -> Tensor:
        x = x[:, None] if self.layout == "HW" else x.permute(0, 3, 1, 2) if self.layout == "HWC" else x
        x = x[:, :, self.kept, self.kept].float()
        return (x - self.low if self.low else x) / (self.high - self.low)


class Stack(nn.Module):
    def __init__(self, layer: Layer, x: Tensor) -> None:
        super().__init__()
        self.frames = layer.options["frames"]

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x) // self.frames, self.frames * x.shape[1], *x.shape[2:])


class Concat(nn.Module):
    def forward(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, dim=1)


class Conv(nn.Conv2d):
    compute_dtype = torch.float32

    def __init__(self, layer: Layer, x: Tensor) -> None:
        super().__init__(x.shape[1], *(layer.options[name] for name in ("channels", "kernel", "stride")))

    def forward(self, x: Tensor) -> Tensor:
        # This layout selects faster kernels. The weight itself stays contiguous, as its gradient is.
        weight = self.weight.to(self.compute_dtype, memory_format=torch.channels_last)
        return self._conv_forward(x.to(weight.dtype), weight, self.bias.to(weight.dtype))  # type: ignore[union-attr]


MODULES: dict[str, Callable[[Layer, Tensor], nn.Module]] = {
    "dense": Dense,
    "relu": lambda *_: nn.ReLU(),
    "tanh": lambda *_: nn.Tanh(),
    "layer_norm": lambda _, x: LayerNorm(x.shape[1], LAYER_NORM_EPSILON),
    "concat": lambda *_: Concat(),
    "constant": Constant,
    "pixels": Pixels,
    "stack": Stack,
    "conv": Conv,
    "flatten": lambda *_: nn.Flatten(),
    "lstm": lambda layer, x: nn.LSTM(x.shape[1], layer.options["units"]),
}
