"""The distribution that a `gaussian` head stands for, in torch. `distrl.acting.exploration` samples it."""

import math

from torch import Tensor

from distrl.core.snapshot import LOG_STD_RANGE


def mean_and_log_std(output: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = output.chunk(2, dim=1)
    return mean, log_std.clamp(*LOG_STD_RANGE)


def log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """Of the sample that lies `noise` standard deviations from the mean: [rows, size] to [rows]."""
    return -(log_std.addcmul(noise, noise, value=0.5) + 0.5 * math.log(2 * math.pi)).sum(dim=1)
