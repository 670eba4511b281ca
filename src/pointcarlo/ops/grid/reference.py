import torch
from torch import Tensor

from pointcarlo.ops.grid.keys import FARTHEST_CELL, KeyLayout, SortedPoints


def sort_points(points: Tensor, batch: Tensor, layout: KeyLayout) -> SortedPoints:
    keys, order = sort_keys(_cell_keys(points, batch, layout), layout.key_bits)
    return SortedPoints(keys, order.int(), points[order].T.contiguous(), layout)


def _cell_keys(points: Tensor, batch: Tensor, layout: KeyLayout) -> Tensor:
    sizes = layout.radii[batch, None] * layout.margin

    def cells(positions: Tensor) -> Tensor:
        return (positions / sizes).floor().clamp(-FARTHEST_CELL, FARTHEST_CELL).long()

    x, y, z = (cells(points) - cells(layout.corners[batch])).unbind(1)
    along_x, along_y, along_z = (2**bits for bits in layout.bits)
    column = (batch * along_x + x % along_x) * along_y + y % along_y
    return column * along_z + z.clamp(0, along_z - 1)


def sort_keys(keys: Tensor, key_bits: int) -> tuple[Tensor, Tensor]:
    """The sorted keys and their order, each in any integer type."""
    keys, order = torch.sort(keys, stable=True)
    return keys, order
