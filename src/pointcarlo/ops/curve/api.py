"""Orders points along a Hilbert curve, so that any stretch of them has a small box.

The nearest-neighbour search and farthest-point sampling cut that order into the leaves of a tree.
It decides how fast they are, and never what they find.
"""

import torch
from torch import Tensor

from pointcarlo.ops.curve.hilbert import DEEPEST
from pointcarlo.ops.grid.keys import KEY_BITS, cloud_bits
from pointcarlo.ops.runtime.dispatch import kernels

_CROWDED = 128  # more points than this in one of the curve's cells get a curve of their own
_PADDING = 64


def sort_along_curve(points: Tensor, batch: Tensor, num_clouds: int) -> Tensor:
    """[N] int32: the rows of [N, 3] points, cloud after cloud. Duplicates keep their order."""
    depth = min(DEEPEST, (KEY_BITS - cloud_bits(num_clouds)) // 3)
    corners, sides = kernels("boxes", points).corners_and_sides(points, batch, num_clouds)
    keys = kernels("curve", points).curve_keys(points, batch, corners, sides, depth)
    keys, order = kernels("grid", points).sort_keys(keys, 3 * depth + cloud_bits(num_clouds))
    order = order.int()
    if len(keys) > _CROWDED and (keys[_CROWDED:] == keys[:-_CROWDED]).any():
        _refine(points, keys, 3 * depth, order)
    return order


def _refine(points: Tensor, keys: Tensor, cell_bits: int, order: Tensor) -> None:
    """Sorts each crowded cell as a cloud, so that no outlier or clump spoils the order."""
    cells, sizes = torch.unique_consecutive(keys, return_counts=True)
    _, cloud, num_cells = torch.unique_consecutive(
        cells >> cell_bits, return_inverse=True, return_counts=True
    )
    crowded = (sizes > _CROWDED) & (num_cells[cloud] > 1)  # a cloud in one cell has no size
    if crowded.any():
        places = crowded.repeat_interleave(sizes, output_size=len(keys)).nonzero()[:, 0]
        members, sizes = order[places], sizes[crowded]
        batch = torch.repeat_interleave(sizes, output_size=len(places))
        order[places] = members[sort_along_curve(points[members], batch, len(sizes))]


def sort_by_cloud(batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor, list[int]]:
    """The rows, cloud after cloud and ascending in each; their splits; and those on the host."""
    order, summary = kernels("curve", batch).assume_sorted(batch, num_clouds)
    *splits, unsorted = summary.tolist() if num_clouds > 1 else (0, len(batch), False)
    if not unsorted:
        return order, summary[:-1], splits
    order = kernels("grid", batch).sort_keys(batch, cloud_bits(num_clouds))[1].int()
    on_device = cloud_splits(batch, order, num_clouds)
    return order, on_device, on_device.tolist()


def cloud_splits(batch: Tensor, order: Tensor, num_clouds: int) -> Tensor:
    """[num_clouds + 1] int64: where each cloud starts in an order that goes cloud after cloud."""
    clouds = torch.arange(num_clouds + 1, device=batch.device)
    return torch.searchsorted(batch.index_select(0, order) if num_clouds > 1 else batch, clouds)


def gather_columns(points: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """[D, n] coordinates in `order`, and their [n] rows.

    The last point is repeated at least 64 times, up to a multiple of 64, so that kernels can load
    whole vectors from anywhere.
    """
    count = order.shape[0] + _PADDING + -order.shape[0] % _PADDING
    return kernels("curve", points).gather_columns(points, order, count)
