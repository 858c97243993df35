"""A whole policy as one ONNX graph: from the environment's observation to its action."""

import math

import numpy as np

from distrl.acting.exploration import levels_of
from distrl.acting.layers import Network
from distrl.core.normaliser import Normaliser
from distrl.core.snapshot import Head, Snapshot
from distrl.core.spaces import Actions, Columns, Observations, Part
from distrl.export.control import emit_held_action, emit_nan_check, emit_repeat_counter
from distrl.export.graph import Graph
from distrl.export.layers import OPS
from distrl.export.site import Site

FORMAT_VERSION = 1


def to_onnx(snapshot: Snapshot) -> Graph:
    """The policy without exploration, for batches of any size."""
    graph, model, spaces = Graph(), snapshot.model, snapshot.spaces
    memories: Columns = {}
    Network(model, memories)(spaces.observations.zeros(1))
    values = _columns(graph, spaces.observations)
    float_inputs = [values["vector"]] if spaces.observations.vector_parts else []
    float_inputs += [
        values[name] for name, part in spaces.observations.images.items() if _element_type(part) == "float32"
    ]
    # Linear features would turn a NaN into an index before the check is reached.
    values["vector"] = graph("Where", graph("IsNaN", values["vector"]), 0.0, values["vector"])
    decision_mask = emit_repeat_counter(graph, spaces.actions)
    if model.normaliser and spaces.observations.vector_parts:
        values["vector"] = _normalised(graph, values["vector"], model.normaliser)
    for layer in model.layers:
        inputs = [values[name] for name in layer.inputs]
        values[layer.name] = output = OPS[layer.op](
            Site(graph, layer, model, memories, decision_mask), *inputs
        )
    if model.head.kind == "scores":
        action = _best_choices(graph, output, model.head, spaces.actions)
    else:
        action = graph.slice(output, 0, spaces.actions.size)
        action = graph("Tanh", action) if model.head.squash else action
    action = emit_held_action(graph, action, spaces.actions, decision_mask)
    action = emit_nan_check(graph, action, spaces.actions, [*float_inputs, output])
    _emit_action(graph, action, spaces.actions)
    graph.metadata = {
        "distrl.format": str(FORMAT_VERSION),
        "distrl.env": str(snapshot.origin.get("env", {}).get("id")),
        "distrl.action_repeat": "1",  # The steps for which the caller holds an action: the graph repeats it.
        "distrl.policy_version": str(snapshot.version),
    }
    control = {
        "trained_action_repeat": spaces.actions.repeat if decision_mask else None,
        "max_change": spaces.actions.max_change,
        "period_seconds": spaces.actions.period_seconds,
    }
    graph.metadata |= {f"distrl.{name}": str(value) for name, value in control.items() if value}
    return graph


def _element_type(part: Part) -> str:
    return "float32" if np.dtype(part.dtype).kind == "f" else part.dtype


def _emit_input(graph: Graph, part: Part) -> str:
    """As `Part.encode`."""
    name = ".".join(map(str, ("observation", *part.path)))
    value = graph.input(
        name, part.dtype if part.offset else _element_type(part), part.env_shape or part.shape
    )
    if part.offset:
        offset = graph.add_float64_constant(np.reshape(part.offset, part.shape))
        return graph("Sub", graph.cast(value, np.float64), offset)
    if part.has_channels_last_frames:
        value = graph("Transpose", value, perm=[0, 1, 4, 2, 3])
    return graph.reshape(value, *part.shape) if part.env_shape else value


def _columns(graph: Graph, observations: Observations) -> dict[str, str]:
    """An input for each part of the observation, gathered as `Observations.stack` does."""
    inputs = {part: _emit_input(graph, part) for part in observations.parts}
    columns = {name: inputs[part] for name, part in observations.images.items()}
    pieces = [graph("Flatten", graph.cast(inputs[part], np.float32)) for part in observations.vector_parts]
    if not pieces:  # Layers still read the vector, which then has no entries.
        pieces = [graph.slice(graph("Flatten", graph.cast(columns["image0"], np.float32)), 0, 0)]
    return columns | {"vector": graph("Concat", *pieces, axis=1)}


def _normalised(graph: Graph, vector: str, normaliser: Normaliser) -> str:
    shifted = graph("Sub", vector, normaliser.centre.astype(np.float32))
    limit = float(normaliser.limit)
    scaled = graph.clip(graph("Mul", shifted, normaliser.scale.astype(np.float32)), -limit, limit)
    if normaliser.one_hot is None:
        return scaled
    entries, values = normaliser.one_hot
    codes = graph("Equal", graph("Gather", shifted, entries, axis=1), values.astype(np.float32))
    pieces = [graph.cast(codes, np.float32)]
    if len(continuous := np.flatnonzero(normaliser.categories == 0)):
        pieces.insert(0, graph("Gather", scaled, continuous, axis=1))
    return graph("Concat", *pieces, axis=1)


def _best_choices(graph: Graph, scores: str, head: Head, actions: Actions) -> str:
    """In policy units."""
    if head.joint:
        strides = [math.prod(head.choices[number + 1 :]) for number in range(len(head.choices))]
        indices = graph("Mod", graph("Div", graph("ArgMax", scores, axis=1), strides), head.choices)
    else:
        stops = np.cumsum(head.choices).tolist()
        groups = [graph.slice(scores, stop - n, stop) for stop, n in zip(stops, head.choices, strict=True)]
        indices = graph("Concat", *(graph("ArgMax", group, axis=1) for group in groups), axis=1)
    indices = graph.cast(indices, np.float32)
    if actions.discrete:
        return indices
    lowest, second = levels_of(np.array([[0.0], [1.0]]), head)
    return graph("Add", graph("Mul", indices, second - lowest), lowest)


def _round_bounds_inward(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest float32 to a float64 bound may lie outside it."""
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32),
        np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32),
    )


def _emit_action(graph: Graph, action: str, actions: Actions) -> None:
    """As `Actions.to_env`."""
    part = actions.part
    low, high = np.array(part.low), np.array(part.high)
    if actions.discrete:
        action = graph("Add", action, low)
    else:
        action = graph("Add", graph("Mul", action, (high - low) / 2), (low + high) / 2)
        action = graph.clip(action, *_round_bounds_inward(low, high))
    if (dtype := _element_type(part)) != "float32":
        action = graph.cast(graph("Round", action), dtype)
    graph.output("action", graph.reshape(action, *part.shape), dtype, part.shape)
