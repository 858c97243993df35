"""What `Policy.act` adds to the network, in ONNX: action repeat, the change limit and the NaN check."""

import numpy as np

from distrl.core.spaces import Actions
from distrl.export.graph import Graph

NAN_CHECK_NODE = "input_or_output_is_NaN"


def emit_repeat_counter(graph: Graph, actions: Actions) -> str | None:
    """Returns a [batch, 1] mask of the rows that decide in this call; None if every call is a decision."""
    if actions.repeat == 1:
        return None
    step = graph.input("state.control.step", np.float32, (1,))
    next_step = graph("Add", step, 1.0)
    next_step = graph("Where", graph("Less", next_step, float(actions.repeat)), next_step, 0.0)
    graph.output("next_state.control.step", next_step, np.float32, (1,))
    return graph("Less", step, 0.5)


def emit_held_action(graph: Graph, action: str, actions: Actions, decision_mask: str | None) -> str:
    """Limits the change of `action`, which is in policy units, and holds it between decisions."""
    if actions.max_change is None and decision_mask is None:
        return action
    # The state is relative to the resting action, so that zeros start an episode.
    previous = graph.input("state.control.action", np.float32, (actions.size,))
    action = graph("Sub", action, actions.resting_action)
    if limit := actions.max_change:
        action = graph.clip(action, graph("Sub", previous, limit), graph("Add", previous, limit))
    if decision_mask:
        action = graph("Where", decision_mask, action, previous)
    graph.output("next_state.control.action", action, np.float32, (actions.size,))
    return graph("Add", action, actions.resting_action)


def emit_nan_check(graph: Graph, action: str, actions: Actions, checked_values: list[str]) -> str:
    """Fails the call if a row of `checked_values` has a NaN.

    ONNX has no assertion, but an index out of range is an error. A runtime that does not check indices
    returns the resting action.
    """
    totals = [graph("ReduceSum", graph("Abs", graph("Flatten", value)), [1]) for value in checked_values]
    has_nan = graph("IsNaN", graph("Sum", *totals))
    one = graph("Gather", [1.0], graph.cast(has_nan, np.int64), name=NAN_CHECK_NODE)
    return graph("Where", has_nan, actions.resting_action, graph("Mul", action, one))
