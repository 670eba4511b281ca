import torch

from pointcarlo import _checks as check
from pointcarlo.ops._backend import kernels
from pointcarlo.ops._rows import splits_of
from pointcarlo.ops.grid.layout import FARTHEST_CELL, KEY_BITS, Layout, SortedPoints
from pointcarlo.ops.grid.ruler import Ruler
from pointcarlo.structures import Clouds, Grid


def grid_sort(clouds: Clouds, cell_size: float, *, relative: bool = False) -> Grid:
    """Sorts the points into a sparse uniform grid, stably and in O(N).

    Args:
        clouds: the points.
        cell_size: in the data's units or, with `relative`, as a share of the longest side of each
            cloud's bounding box.

    Raises:
        ValueError: if the boxes span more than 2**62 cells, or lie 2**40 cells from the origin.
    """
    check.instance("clouds", clouds, Clouds)
    cell_size = check.length("cell_size", cell_size)
    ruler = Ruler.measure(clouds, relative)
    ruler.warn_if_coarse(clouds, cell_size)
    layout = ruler.layout(cell_size, margin=1.0)
    placed = sort_points(clouds, layout)
    order = placed.order.long()
    row_splits = splits_of(torch.unique_consecutive(placed.keys, return_counts=True)[1])
    members = order[row_splits[:-1]]
    batch = clouds.batch[members]
    cells = (clouds.points.detach()[members] / layout.radii[batch, None]).floor()
    if list(layout.bits) != ruler.wanted_bits(cell_size) or (cells.abs() >= FARTHEST_CELL).any():
        raise ValueError(
            f"cell_size {cell_size:g} is too small for these points: a grid holds at most "
            f"2**{KEY_BITS} cells, within 2**40 cells of the origin"
        )
    return Grid(order, row_splits, cells.long(), batch, layout.radii)


def sort_points(clouds: Clouds, layout: Layout) -> SortedPoints:
    points = clouds.points.detach()
    return kernels("grid", points).sort_points(points, clouds.batch, layout)
