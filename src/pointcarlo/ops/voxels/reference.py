from typing import NamedTuple

import torch
from torch import Tensor

from pointcarlo.ops.voxels.box import Box, Reach


class Measured(NamedTuple):
    cells: Tensor  # contiguous int64, as is the next
    batch: Tensor
    lower: list[int]  # the least batch id, and then the least cell on each axis
    upper: list[int]
    may_repeat: bool = True  # False only if the back end has found that all voxels differ


def measure(cells: Tensor, batch: Tensor) -> Measured:
    """There is at least one voxel."""
    cells, batch = cells.long().contiguous(), batch.long().contiguous()
    lower, upper = torch.cat([batch[:, None], cells], 1).aminmax(dim=0)
    return Measured(cells, batch, lower.tolist(), upper.tolist())


def keys_of(cells: Tensor, batch: Tensor, box: Box) -> Tensor:
    """[N], int64 or, where the box is small enough, int32."""
    keys, dims = batch, cells.shape[1]
    for column, lower, extent in zip(cells.T, box.lower[-dims:], box.extent[-dims:], strict=True):
        keys = keys * extent + (column - lower)
    return keys


def cells_of(keys: Tensor, box: Box, dims: int) -> tuple[Tensor, Tensor]:
    """The cells and the batch ids. The key of no voxel gives the last cell of the box."""
    batch, *within = _unpacked(keys.clamp(max=box.size - 1), box)
    cells = [column + lower for column, lower in zip(within, box.lower, strict=True)]
    return torch.stack(cells[-dims:], 1), batch


def sort(keys: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """The keys in ascending order, and the int64 row of each. Equal keys keep their order."""
    ascending, order = keys.sort(stable=True)
    return ascending, order


def reached_keys(keys: Tensor, start: Box, reach: Reach, end: Box) -> Tensor:
    """The keys of all cells of `end` that the taps reach, in any order and among `end.size`s."""
    return _targets(keys, start, reach, end).flatten()


def find(
    keys: Tensor, start: Box, reach: Reach, end: Box, end_keys: Tensor, values: Tensor,
    largest: int,
) -> list[Tensor]:  # fmt: skip
    """Looks up the cell that each tap reaches from each key.

    Both sets of keys ascend. There is at least one of `end_keys`, and at most `largest` are equal.

    Returns:
        A table [taps, N] of int32, with the value at the first of the `end_keys` that is reached,
        or -1. After it comes whatever else the back end's convolution needs to list its tiles.
    """
    targets = _targets(keys, start, reach, end)
    place = torch.searchsorted(end_keys.long(), targets).clamp(max=len(end_keys) - 1)
    return [values[place].where((end_keys[place] == targets) & (targets < end.size), -1).int()]


def _unpacked(keys: Tensor, box: Box) -> list[Tensor]:
    """The cloud, and the cell counted from the box's lower corner."""
    rest, within = keys.long(), list[Tensor]()
    for extent in reversed(box.extent):
        rest, within = rest // extent, [rest % extent, *within]
    return [rest, *within]


def _targets(keys: Tensor, start: Box, reach: Reach, end: Box) -> Tensor:
    """[taps, N]: the key that each tap reaches, or `end.size`."""
    cloud, *within = _unpacked(keys, start)
    targets, exists = cloud[None], keys[None] < start.size
    for axis, shift in enumerate(reach.shift(start, end)):
        steps = torch.arange(reach.taps[axis], device=keys.device)[:, None] * reach.step[axis]
        scaled = within[axis] * reach.factor[axis] + shift + steps
        cell, remainder = scaled // reach.divisor[axis], scaled % reach.divisor[axis]
        is_inside = (remainder == 0) & (cell >= 0) & (cell < end.extent[axis])
        targets = (targets[:, None] * end.extent[axis] + cell).flatten(0, 1)
        exists = (exists[:, None] & is_inside).flatten(0, 1)
    return targets.where(exists, end.size)
