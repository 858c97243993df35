"""A layer, with what it needs to write itself into an ONNX graph."""

from dataclasses import dataclass

import numpy as np

from distrl.core.network import Layer
from distrl.core.snapshot import Model
from distrl.core.spaces import Columns
from distrl.export.graph import Graph


@dataclass(frozen=True)
class Site:
    graph: Graph
    layer: Layer
    model: Model
    memories: Columns  # An example of each state that the network keeps.
    decision_mask: str | None  # With action repeat, the rows whose state advances in this call.

    def weight(self, name: str) -> np.ndarray:
        return self.model.weights[f"{self.layer.name}.{name}"]

    def recall(self, name: str) -> str:
        return self.graph.input(f"state.{name}", np.float32, self.memories[name].shape[1:])

    def remember(self, name: str, value: str) -> None:
        shape = self.memories[name].shape[1:]
        if self.decision_mask:
            mask = self.graph.reshape(self.decision_mask, *[1] * len(shape))
            value = self.graph("Where", mask, value, f"state.{name}")
        self.graph.output(f"next_state.{name}", value, np.float32, shape)
