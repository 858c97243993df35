"""The networks that deep learners are made of.

An *encoder* turns observations into features: convolutions for images, then an LSTM if there is memory, and
for plain vectors nothing at all. The policy's head and the critics share it, and read its features.
"""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from distrl.agents.deep.flat_layout import stack_parameters, uses_flat_layout
from distrl.agents.deep.graph import Dense, Graph, LayerNorm, apply_dense
from distrl.agents.deep.own_parts import check_names, own_critic, own_layers
from distrl.agents.deep.scaling import ObservationScaling
from distrl.core import network
from distrl.core.errors import InputError
from distrl.core.network import Layer
from distrl.core.spaces import Observations, Part
from distrl.settings import Settings

FEATURES = "features"
MAX_CRITIC_COUNT = 64

Width = Annotated[int, Field(gt=0, le=16_384)]
Widths = Annotated[tuple[Width, ...], Field(max_length=64)]
Convolution = tuple[Annotated[int, Field(gt=0, le=1024)], Annotated[int, Field(gt=0, le=32)], PositiveInt]


class NetworkSettings(Settings):
    hidden: Widths = (256, 256)
    critic_hidden: Widths | None = None  # As `hidden` unless given.
    activation: Literal["relu", "tanh"] = "relu"
    critic_layer_norm: bool = False
    frames: int = Field(default=1, ge=1, le=64)
    subsample: PositiveInt = 1
    convolutions: tuple[Convolution, ...] = Field(default=((16, 8, 4), (32, 4, 2)), max_length=16)
    encoding: Width = 128
    lstm: Annotated[int, Field(gt=0, le=4096)] | None = None
    # Users' own parts, each as `module:function`.
    encoder: str | None = None  # (observations) -> layers that read `vector`, `image0`, ...
    policy: str | None = None  # (name of the input) -> hidden layers; the output layer is added.
    critic: str | None = None  # (feature count, action size) -> a torch module of (features, action).


def make_encoder(settings: NetworkSettings, observations: Observations) -> Graph:
    row = observations.zeros(settings.frames)
    row["vector"] = ObservationScaling(observations, "none").normaliser(row["vector"])
    if settings.encoder:
        layers = own_layers("encoder", settings.encoder, observations)
    else:
        layers = _encoder_layers(settings, observations)
    encoder = Graph(layers, {name: torch.from_numpy(column) for name, column in row.items()})
    # Replay is shaped by the settings, so a user's own layers must agree with them.
    if encoder.recurrent and not settings.lstm:
        raise InputError("agent.network.encoder has an LSTM, so set agent.network.lstm to its size too")
    if settings.lstm and not encoder.recurrent:
        raise InputError("agent.network.lstm is set, but agent.network.encoder has no lstm layer")
    stacks = {layer.options["frames"] for layer in encoder.layers if layer.op == "stack"}
    if (stacks or {1}) != {settings.frames}:
        raise InputError("agent.network.frames should match the stack layers of agent.network.encoder")
    return encoder


def make_head(settings: NetworkSettings, encoder: Graph, outputs: int, gain: float = 1.0) -> Graph:
    """The policy's own layers. Call it as `head(features=...)`."""
    layers = head_layers(settings, outputs, gain)
    check_names([*encoder.layers, *layers], ["vector", FEATURES])
    return Graph(layers, {FEATURES: encoder.example})


def head_layers(settings: NetworkSettings, outputs: int, gain: float = 1.0) -> list[Layer]:
    if settings.policy:
        layers = own_layers("policy", settings.policy, FEATURES)
        if any(layer.op in ("lstm", "stack") for layer in layers):
            raise InputError("agent.network.policy cannot have memory: put it in agent.network.encoder")
    else:
        layers = network.mlp("policy", FEATURES, settings.hidden, settings.activation)
    return [*layers, network.dense("output", network.last_name(layers, FEATURES), outputs, gain)]


def policy_layers(encoder: Graph, head: Graph) -> tuple[Layer, ...]:
    """The two as the one network of a snapshot."""
    features = network.last_name(encoder.layers, "vector")
    return encoder.layers + tuple(
        Layer(
            layer.op, layer.name, tuple(features if n == FEATURES else n for n in layer.inputs), layer.options
        )
        for layer in head.layers
    )


def value_layers(settings: NetworkSettings, source: str) -> list[Layer]:
    hidden = settings.hidden if settings.critic_hidden is None else settings.critic_hidden
    layers = network.mlp("critic", source, hidden, settings.activation, settings.critic_layer_norm)
    return [*layers, network.dense("value", network.last_name(layers, source), 1)]


class Critics(nn.ModuleList):
    """Independent estimates of Q(features, action)."""

    def __init__(self, settings: NetworkSettings, encoder: Graph, action_size: int, count: int) -> None:
        features = encoder.example.shape[1]
        if settings.critic:
            super().__init__(own_critic(settings.critic, features, action_size) for _ in range(count))
        else:
            super().__init__(_Critic(settings, features, action_size) for _ in range(count))

    def forward(self, features: Tensor, action: Tensor, count: int | None = None) -> list[Tensor]:
        """The values, each [rows], of the first `count` critics or of all."""
        critics = list(self)[:count]
        if len(critics) > 1 and isinstance(critics[0], _Critic) and uses_flat_layout(action):
            return list(
                _run_batched([critic.graph for critic in critics], torch.cat([features, action], dim=1))
            )
        return [critic(features, action).reshape(len(action)) for critic in critics]


def _run_batched(graphs: list[Any], x: Tensor) -> Tensor:
    """Return the values of identical chains of layers, [graphs, rows], with one product for each layer."""
    for modules in zip(*(graph.children() for graph in graphs), strict=True):
        first = modules[0]
        if not isinstance(first, Dense | LayerNorm):
            x = first(x)
            continue
        weight, bias = map(stack_parameters, zip(*(module.parameters() for module in modules), strict=True))
        if isinstance(first, Dense):
            x = apply_dense(x, weight, bias, first.compute_dtype)
        else:
            normalised = nn.functional.layer_norm(x.float(), first.normalized_shape, eps=first.eps)
            x = torch.addcmul(bias[:, None], normalised, weight[:, None])
    return x.squeeze(2)


class _Critic(nn.Module):
    def __init__(self, settings: NetworkSettings, features: int, action_size: int) -> None:
        super().__init__()
        self.graph = Graph(value_layers(settings, "both"), {"both": torch.zeros(1, features + action_size)})

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.graph(both=torch.cat([features, action], dim=1))


def _encoder_layers(settings: NetworkSettings, observations: Observations) -> list[Layer]:
    layers = _stacking(settings, "vector")
    if not observations.images and not settings.lstm:
        return layers
    sources = [network.last_name(layers, "vector")]
    for column, part in observations.images.items():
        layers += _image_layers(settings, column, part)
        sources.append(layers[-1].name)
    layers.append(network.concat("joined", *sources))
    layers += network.mlp("encoder", "joined", [settings.encoding], normalised=True)
    if settings.lstm:
        layers.append(network.lstm("memory", layers[-1].name, settings.lstm))
    return layers


def _stacking(settings: NetworkSettings, source: str) -> list[Layer]:
    return [network.stack(f"{source}_stack", source, settings.frames)] if settings.frames > 1 else []


def _image_layers(settings: NetworkSettings, column: str, part: Part) -> list[Layer]:
    low, high = part.low[0], part.high[0]
    if not 0 < high - low < 1e12:
        low, high = 0.0, 1.0
    layout: Literal["HW", "HWC", "CHW"] = "HW"
    if len(part.shape) == 3:
        layout = "CHW" if part.shape[0] < part.shape[2] else "HWC"
    layers = [network.pixels(f"{column}_pixels", column, layout, low, high, settings.subsample)]
    layers += _stacking(settings, layers[-1].name)
    sides = part.shape[1:] if layout == "CHW" else part.shape[:2]
    height, width = (len(range(settings.subsample // 2, side, settings.subsample)) for side in sides)
    for depth, (channels, kernel, stride) in enumerate(settings.convolutions):
        if kernel > min(height, width):
            raise InputError(
                f"agent.network.convolutions: a kernel of {kernel} × {kernel} does not fit the {height} × "
                f"{width} pixels that reach it. Use smaller kernels, strides or agent.network.subsample"
            )
        height, width = ((side - kernel) // stride + 1 for side in (height, width))
        layers.append(network.conv(f"{column}_conv{depth}", layers[-1].name, channels, kernel, stride))
        layers.append(network.activation(f"{column}_relu{depth}", layers[-1].name))
    return [*layers, network.flatten(f"{column}_flat", layers[-1].name)]
