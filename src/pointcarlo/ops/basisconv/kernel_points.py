"""KPConv's basis: a cone of influence round each kernel point, in radii."""

from functools import cache

import numpy as np
from torch import Tensor

REACH = 0.48
_SHELL = 0.66


def are_kernel_points(basis: Tensor) -> bool:
    """A basis is either [3, bases] kernel points, or BasisConv's learnt [4, bases] map."""
    return basis.shape[0] == 3


@cache
def spread_points(count: int) -> np.ndarray:
    """[count, 3]: the centre, then points that repel each other on a sphere, from a spiral."""
    steps = np.arange(count - 1) + 0.5
    height, angle = 1 - 2 * steps / max(count - 1, 1), steps * np.pi * (3 - 5**0.5)
    across = np.sqrt(1 - height**2)
    points = np.stack([across * np.cos(angle), across * np.sin(angle), height], axis=1)
    for _ in range(200):
        apart = points[:, None] - points
        distances = np.linalg.norm(apart, axis=2) + np.eye(count - 1)
        points = points + (apart / distances[..., None] ** 3).sum(1) / count
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.concatenate([np.zeros((1, 3)), points * _SHELL])
