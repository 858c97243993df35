import pytest

from distrl.runtime.ranking import compare_returns, find_outlier

GOOD, POOR = [-2.0, -1.5, -3.0, -2.5], [-150.0, -120.0, -140.0, -160.0]


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([*POOR, 65535.0], 65535.0),
        ([*GOOD, -650.0], -650.0),
        ([-200.0] * 15 + [65535.0], 65535.0),
        ([*GOOD, -650.0, -650.0], None),  # It recurs.
        ([0.0] * 15 + [100.0], None),  # A sparse reward.
        ([500.0] * 15 + [20.0], None),  # A fall.
        ([-1.0, 0.0, 1.0, 15.0], None),  # Within 10 times the range.
        (POOR, None),
    ],
)
def test_find_outlier(returns, expected):
    assert find_outlier(returns) == expected


@pytest.mark.parametrize(
    ("candidate", "best", "is_better", "is_conclusive"),
    [
        (GOOD, POOR, True, True),
        (POOR, GOOD, False, True),
        (GOOD, GOOD[::-1], False, False),
        (GOOD, [*POOR, 65535.0], True, False),
        ([*POOR, 65535.0], GOOD, False, False),
        ([*GOOD, -1e7], POOR, True, False),
        ([*GOOD, 65535.0], POOR, True, True),
        ([*GOOD, 65535.0], [*POOR, 1e5], True, False),  # Neither outlier masks the other.
        ([0.0, 0.0, 0.0, 1.0], [0.0] * 4, True, True),
        ([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 0.0, 65535.0], True, False),
        ([-2.0], [65535.0], False, False),
    ],
)
def test_compare_returns(candidate, best, is_better, is_conclusive):
    comparison = compare_returns(candidate, best)
    assert (comparison.is_better, comparison.is_conclusive) == (is_better, is_conclusive)
