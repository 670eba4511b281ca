"""Features of each neighbourhood's shape, for scans with z up. No turn about z changes them.

A convolution learns these only slowly: a roof and a clipped hedge differ by centimetres.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pointcarlo.ops.aggregation.api import aggregate
from pointcarlo.ops.runtime import transforms
from pointcarlo.structures import Neighbors

RISE_CHANNELS, SHAPE_CHANNELS = 3, 8
# In radii. Finer differences tell more of how a file stores its coordinates than of the scene.
LEAST_SPREAD, LEAST_RISE = 0.01, 0.04
MOST_COUNTED = 100


@torch.no_grad()
def rises(search: Neighbors, radius: float) -> Tensor:
    """float32 [queries, 3]: the height above the neighbours' lowest and mean, and their count."""
    if _suits_kernels(search):
        from pointcarlo.models.local_shape_cpu import describe

        return describe(search, radius, with_shape=False)
    origin = search.source.points[:1, 2:].double()
    source, query = (
        (each.points[:, 2:] - origin).float() for each in (search.source, search.query)
    )
    levels = torch.cat([aggregate(source, search, way) for way in ("min", "mean")], dim=1)
    heights = (query - levels).div_(LEAST_RISE * radius).asinh_()
    counts = search.row_splits.diff().clamp_(1, MOST_COUNTED).float().log_()
    return torch.cat([heights, counts[:, None]], dim=1)


@torch.no_grad()
def shapes(searches: Sequence[Neighbors], radii: Sequence[float]) -> list[Tensor]:
    """float32 [queries, 8] for each search: how wide, flat and level it is, and its `rises`."""
    if _suits_kernels(searches[0]):
        from pointcarlo.models.local_shape_cpu import describe

        return [describe(*each, with_shape=True) for each in zip(searches, radii, strict=True)]
    origin = searches[0].source.points[:1].double()
    parts = []
    for search, radius in zip(searches, radii, strict=True):
        # The moments are about a far point, so they need float64.
        points = (search.source.points - origin) / radius
        moments = torch.cat([points, points.square(), points * points.roll(-1, 1)], dim=1)
        parts.append(aggregate(moments, search, "mean"))
    means, squares, products = torch.cat(parts).split(3, dim=1)
    xx, yy, zz = (squares - means.square()).clamp_(min=0).add_(LEAST_SPREAD**2).T
    xy, yz, zx = (products - means * means.roll(-1, 1)).T

    # With eigenvalues a ≥ b ≥ c, the trace is about a, the minors a·b, and the determinant a·b·c.
    in_plan, across_x = xx * yy - xy * xy, yy * zz - yz * yz
    trace, minors = xx + yy + zz, in_plan + across_x + xx * zz - zx * zx
    determinant = xx * across_x + xy * (2 * yz * zx - xy * zz) - yy * zx * zx
    variances = torch.stack([trace, minors / trace, determinant / minors, zz], dim=1)
    spreads = variances.clamp_(min=LEAST_SPREAD**2 / 4).log_().add_(5).div_(2)
    levelness = (in_plan / minors).clamp_(0, 1)
    features = torch.cat([spreads, 2 * levelness[:, None] - 1], dim=1).float().nan_to_num_()
    features = torch.cat([features, torch.cat([*map(rises, searches, radii)])], dim=1)
    return list(features.split([len(part) for part in parts]))


def _suits_kernels(search: Neighbors) -> bool:
    return search.indices.is_cpu and not (torch.compiler.is_compiling() or transforms.active())
