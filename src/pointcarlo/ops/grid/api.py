import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array
from pointcarlo.ops.grid.keys import FARTHEST_CELL, KEY_BITS, KeyLayout, SortedPoints
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator, unknown_size
from pointcarlo.ops.runtime.splits import splits_of
from pointcarlo.structures import Clouds, Grid, as_clouds


def grid_sort(clouds: Clouds | Array, cell_size: float, *, relative: bool = False) -> Grid:
    """Sorts the points into a sparse uniform grid. The sort is stable, and takes linear time.

    Args:
        clouds: The points to sort.
        cell_size: The side of a cell, in the data's units.
        relative: If true, `cell_size` is a fraction of the longest side of each cloud's bounding
            box.

    Raises:
        ValueError: The bounding boxes span more than `2**62` cells, or lie `2**40` cells or more
            from the origin.
    """
    clouds, cell_size = as_clouds("clouds", clouds), check.length("cell_size", cell_size)
    if torch.compiler.is_compiling():
        return Grid(*_registered(*flat_clouds(clouds), cell_size, relative))
    return Grid(*_grid(clouds, cell_size, relative))


def _grid(clouds: Clouds, cell_size: float, relative: bool) -> list[Tensor]:
    scale = LengthScale.measure(clouds, relative)
    scale.warn_if_coarse(clouds, cell_size)
    layout = scale.layout(cell_size, margin=1.0)
    placed = sort_points(clouds, layout)
    order = placed.order.long()
    row_splits = splits_of(torch.unique_consecutive(placed.keys, return_counts=True)[1])
    members = order[row_splits[:-1]]
    batch = clouds.batch[members]
    cells = (clouds.points.detach()[members] / layout.radii[batch, None]).floor()
    if list(layout.bits) != scale.wanted_bits(cell_size) or (cells.abs() >= FARTHEST_CELL).any():
        raise ValueError(
            f"cell_size {cell_size:g} is too small for these points: a grid holds at most "
            f"2**{KEY_BITS} cells, within 2**40 cells of the origin"
        )
    return [order, row_splits, cells.long(), batch, layout.radii]


def _fake(points: Tensor, batch: Tensor, num_clouds: int, *settings: object) -> list[Tensor]:
    cells = unknown_size()
    integers = [batch.new_empty(shape) for shape in (batch.shape, cells + 1, (cells, 3), cells)]
    return [*integers, batch.new_empty(num_clouds, dtype=torch.float64)]


@operator("grid_sort", _fake)
def _registered(
    points: Tensor, batch: Tensor, num_clouds: int, cell_size: float, relative: bool
) -> list[Tensor]:
    return _grid(Clouds(points, batch, num_clouds=num_clouds), cell_size, relative)


def sort_points(clouds: Clouds, layout: KeyLayout) -> SortedPoints:
    points = clouds.points.detach()
    return kernels("grid", points).sort_points(points, clouds.batch, layout)
