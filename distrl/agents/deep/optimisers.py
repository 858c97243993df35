"""Optimisers that can be captured. `torch.optim` takes longer to import than many runs take to learn."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from distrl.agents.deep.flat_layout import can_flatten, concatenate_tensors, flatten_tensors

_BETA1, _BETA2 = 0.9, 0.999


class Optimiser(nn.Module):
    """A module only so that its buffers are saved with the networks'. It does not own the parameters."""

    learning_rate: Tensor

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, max_norm: float | None = None
    ) -> None:
        super().__init__()
        self._leaves = [parameter for parameter in parameters if parameter.requires_grad]
        self.is_flat = can_flatten(self._leaves)
        self.weights = [flatten_tensors(self._leaves)] if self.is_flat else self._leaves
        self._max_norm, self._full_rate = max_norm, learning_rate
        # Not saved, so that a run can resume with another.
        rate = torch.tensor(learning_rate, device=self.weights[0].device)
        self.register_buffer("learning_rate", rate, persistent=False)

    def scale_learning_rate(self, factor: float) -> None:
        self.learning_rate.fill_(factor * self._full_rate)

    def minimise(self, loss: Tensor) -> None:
        found = torch.autograd.grad(loss, self._leaves, materialize_grads=True)
        with torch.no_grad():
            gradients = [concatenate_tensors(found)] if self.is_flat else [one.contiguous() for one in found]
            if self._max_norm:
                norm = torch.linalg.vector_norm(torch.stack([torch.linalg.vector_norm(g) for g in gradients]))
                torch._foreach_mul_(gradients, (self._max_norm / (norm + 1e-6)).clamp(max=1))
            self.apply_gradients(gradients)

    def apply_gradients(self, gradients: list[Tensor]) -> None:
        raise NotImplementedError

    def make_buffers(self, name: str) -> list[Tensor]:
        """Return zeros like `weights`. They are saved for each parameter, whatever the layout."""
        buffers = [torch.zeros_like(leaf) for leaf in self._leaves]
        for index, buffer in enumerate(buffers):
            self.register_buffer(f"{name}{index}", buffer)
        return [flatten_tensors(buffers)] if self.is_flat else buffers


class Adam(Optimiser):
    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        max_norm: float | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(parameters, learning_rate, max_norm)
        self._epsilon = epsilon
        self._means = self.make_buffers("mean")
        self._squares = self.make_buffers("square")
        self._steps = torch.zeros_like(self.learning_rate)
        self.register_buffer("steps0", self._steps)

    def apply_gradients(self, gradients: list[Tensor]) -> None:
        self._steps.add_(1)
        if self.is_flat:
            self._apply_flat_gradient(gradients[0])
            return
        torch._fused_adam_(
            self.weights,
            gradients,
            self._means,
            self._squares,
            [],
            [self._steps] * len(gradients),
            lr=self.learning_rate,
            beta1=_BETA1,
            beta2=_BETA2,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )

    def _apply_flat_gradient(self, gradient: Tensor) -> None:
        """Torch's fused kernel gives 65,536 elements to each thread block, so most of a GPU idles."""
        (weight,), (mean,), (square,) = self.weights, self._means, self._squares
        mean_correction, square_correction = (
            -(self._steps * math.log(beta)).expm1() for beta in (_BETA1, _BETA2)
        )
        mean.lerp_(gradient, 1 - _BETA1)
        square.lerp_(gradient * gradient, 1 - _BETA2)
        denominator = (square / square_correction).sqrt() + self._epsilon
        weight.addcdiv_(mean * (self.learning_rate / mean_correction), denominator, value=-1)
