"""Compares two policies by their episode returns, so that no single outlier decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# An outlier's distance from the other returns exceeds these multiples of their range and their magnitude.
_RANGE_FACTOR, _MAGNITUDE_FACTOR = 10.0, 3.0


@dataclass(frozen=True)
class Comparison:
    is_better: bool  # Whether the candidate's mean return, without outliers, is strictly higher.
    is_conclusive: bool  # False for a tie, and if an outlier would change the order.


def find_outlier(returns: Sequence[float], reference_returns: Sequence[float] = ()) -> float | None:
    """Return the one return that is far from all other `returns` and from `reference_returns`, if any.

    An extreme return that occurs twice is a property of the policy, such as a fall or a sparse reward.
    """
    *other_returns, extreme = sorted(returns, key=abs)
    others = np.array([*other_returns, *reference_returns])
    if not others.any():  # Zeros give no scale, and one success among them is typical of sparse rewards.
        return None
    distance = max(extreme - others.max(), others.min() - extreme)
    threshold = max(_RANGE_FACTOR * np.ptp(others), _MAGNITUDE_FACTOR * np.abs(others).max())
    return extreme if distance > threshold else None


def remove_outlier(returns: Sequence[float], reference_returns: Sequence[float] = ()) -> list[float]:
    inliers = list(returns)
    if (outlier := find_outlier(returns, reference_returns)) is not None:
        inliers.remove(outlier)
    return inliers


def compare_returns(candidate_returns: Sequence[float], best_returns: Sequence[float]) -> Comparison:
    candidate_inliers = remove_outlier(candidate_returns, _remove_extreme(best_returns))
    best_inliers = remove_outlier(best_returns, _remove_extreme(candidate_returns))
    order = _compare_means(candidate_returns, best_returns)
    if not (candidate_inliers and best_inliers):  # A single episode may be an outlier or an improvement.
        return Comparison(order > 0, is_conclusive=False)
    inlier_order = _compare_means(candidate_inliers, best_inliers)
    return Comparison(inlier_order > 0, is_conclusive=inlier_order == order != 0)


def _remove_extreme(returns: Sequence[float]) -> Sequence[float]:
    """Keep an outlier of one policy from masking an outlier of the other."""
    return sorted(returns, key=abs)[:-1] or returns


def _compare_means(first: Sequence[float], second: Sequence[float]) -> int:
    first_mean, second_mean = np.mean(first), np.mean(second)
    if math.isclose(first_mean, second_mean):
        return 0
    return 1 if first_mean > second_mean else -1
