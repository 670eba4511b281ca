import math

import torch

from pointcarlo.interop import Array
from pointcarlo.ops.grid.api import grid_sort
from pointcarlo.ops.ragged.api import reduce_subarrays_sum
from pointcarlo.ops.runtime.splits import row_of_each, tightened
from pointcarlo.structures import Clouds, Neighbors, as_clouds


def grid_pool(clouds: Clouds | Array, cell_size: float, *, relative: bool = False) -> Neighbors:
    """Groups the points by the cells of a grid, and returns the groups as a `Neighbors`.

    Each occupied cell is one query, which lies at the centroid of its points and has them as its
    neighbours. If the result is called `cells`, then `cells.query` is the voxel sample,
    `aggregate(features, cells, "mean")` pools features, and `transpose_neighbors(cells)` leads back
    to the points. The radius is a cell's diagonal. The centroids are differentiable.

    Args:
        clouds: The points to group.
        cell_size: The side of a cell, in the data's units.
        relative: If true, `cell_size` is a fraction of the longest side of each cloud's bounding
            box.
    """
    clouds = as_clouds("clouds", clouds)
    grid = grid_sort(clouds, cell_size, relative=relative)
    splits, members, count = grid.row_splits, clouds.points[grid.order], len(clouds)
    # Offsets from each cell's first point add up without rounding away a survey's last digits.
    anchors = members.detach()[splits[:-1]]
    sums = reduce_subarrays_sum(members - anchors[row_of_each(splits, count)], splits)
    centroids = anchors + sums / splits.diff()[:, None]
    cells = Clouds._unmeasured(centroids, grid.batch, clouds.num_clouds)
    order = grid.order.int()
    orders = order, torch.arange(centroids.shape[0], dtype=order.dtype, device=order.device)
    longest = count if torch.compiler.is_compiling() else tightened(count, splits)
    radii = grid.cell_size * math.sqrt(3)
    return Neighbors._unchecked(splits, order, clouds, cells, radii, *orders, longest, 1)
