"""The regression of value estimates on their bootstrapped target."""

from functools import reduce

import torch
from torch import Tensor

from distrl.agents.deep.off_policy import Batch
from distrl.agents.deep.optimisers import Optimiser


def fit_values(batch: Batch, values: list[Tensor], target: Tensor, optimiser: Optimiser) -> dict[str, Tensor]:
    """One step down the squared errors. The first estimate's errors become the priorities."""
    errors = [value - target for value in values]
    loss = batch.mean(reduce(torch.add, [error * error for error in errors]))
    optimiser.minimise(loss)
    return {"critic_loss": loss, "target_value": target.mean()} | batch.priorities(errors[0])
