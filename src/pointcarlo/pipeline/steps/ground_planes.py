"""Checking a network's ground against the surface that its own ground points form.

A network's ground is too thick under low plants, and has holes where flight lines disagree.
"""

import torch
from torch import Tensor

from pointcarlo.ops import aggregate, poisson_sample, radius_search

# Lengths in spacings of the finest level.
_RADIUS = 4
REACH = 2 * _RADIUS
_OUTLYING, _TOLERANCE = 0.1, 0.4
_REFITS = 2
# What the ground's score gains, and what it loses for each spacing past the tolerance. The loss is
# bounded, so that a cliff's edge, of which the network is sure, stays ground.
_GAIN, _LOSS, _MOST_LOST = 1.0, 15.0, 5.0
# In squared spacings. It keeps a plane through few points level.
_DAMPING = 0.04


def check_ground(points: Tensor, scores: Tensor, ground: int, spacing: float) -> None:
    """Changes column `ground` of the scores [N, classes]."""
    scores[:, ground] += _GAIN
    if len(rows := (scores.argmax(dim=1) == ground).nonzero()[:, 0]):
        heights = _above_lower_surface(points.index_select(0, rows), spacing)
        lost = (_LOSS * (heights - _TOLERANCE)).clamp_(0, _MOST_LOST)
        scores[rows, ground] -= lost.to(scores.dtype)


def _above_lower_surface(points: Tensor, spacing: float) -> Tensor:
    """In spacings. Planes are fitted round samples, with ever less weight on those above them."""
    samples = points.index_select(0, poisson_sample(points, spacing))
    around, own = radius_search(samples, _RADIUS * spacing), radius_search(samples, spacing, points)
    origin = samples[0].double()
    local = (samples - origin) / spacing
    x, y, z = local.T
    moments = torch.stack([torch.ones_like(x), x, y, z, x * x, x * y, y * y, x * z, y * z], dim=1)
    planes = _planes(aggregate(moments, around))
    for _ in range(_REFITS):
        weights = 1 / (1 + (_heights(local, planes).clamp_(min=0) / _OUTLYING) ** 4)
        planes = _planes(aggregate(moments * weights[:, None], around))
    return _heights((points - origin) / spacing, aggregate(planes, own, "mean"))


def _planes(sums: Tensor) -> Tensor:
    """a, b and c of z = a·x + b·y + c, by least squares."""
    x, y, z, xx, xy, yy, xz, yz = (sums[:, 1:] / sums[:, :1]).T
    xx, xy, yy = xx - x * x + _DAMPING, xy - x * y, yy - y * y + _DAMPING
    xz, yz, determinant = xz - x * z, yz - y * z, xx * yy - xy * xy
    a, b = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    return torch.stack([a, b, z - a * x - b * y], dim=1)


def _heights(points: Tensor, planes: Tensor) -> Tensor:
    """At right angles to the planes."""
    (x, y, z), (a, b, c) = points.T, planes.T
    return ((z - a * x - b * y - c) / (1 + a * a + b * b).sqrt_()).nan_to_num_()
