"""RMSProp (Tieleman and Hinton 2012), with which DQN was first trained."""

from collections.abc import Iterable

from torch import Tensor

from distrl.agents.deep.optimisers import Optimiser

_MEMORY = 0.95
_EPSILON = 1e-6


class RMSProp(Optimiser):
    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, max_norm: float | None = None
    ) -> None:
        super().__init__(parameters, learning_rate, max_norm)
        self._squares = self.make_buffers("square")

    def apply_gradients(self, gradients: list[Tensor]) -> None:
        for weight, gradient, square in zip(self.weights, gradients, self._squares, strict=True):
            square.lerp_(gradient * gradient, 1 - _MEMORY)
            weight.addcdiv_(gradient * self.learning_rate, square.sqrt().add_(_EPSILON), value=-1)
