"""`env.max_change`: the limit on the change of a continuous action between decisions, in policy units."""

import numpy as np


def clip_around(action: np.ndarray, centre: np.ndarray, distance: np.ndarray | np.floating) -> np.ndarray:
    return np.minimum(np.maximum(action, centre - distance), centre + distance)
