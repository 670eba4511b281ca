"""Sets of voxels, which are sorted once so that every kernel map can search them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor, outside_graphs
from pointcarlo.ops.runtime import padding, transforms
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import unknown_size
from pointcarlo.ops.runtime.splits import splits_of
from pointcarlo.ops.search.limits import check_pairs
from pointcarlo.ops.voxels.box import Box, Reach
from pointcarlo.structures import MAX_CLOUDS, MAX_POINTS

MAX_VOXELS = MAX_POINTS // 2  # sums over duplicates get row numbers after the voxels' own


class Voxels:
    """The occupied cells of a batch of sparse grids: what a kernel map is built on.

    Args:
        cells: [N, D] integers of either sign, with D from 1 to 3. A cell may occur several times.
        batch: [N] integers, the cloud of each voxel, in any order. None means one cloud.
        num_clouds: by default the largest id plus one. Clouds may be empty.

    The voxels are checked and sorted here, once: after changing the tensors in place, make a new
    `Voxels`. Features keep the order of `cells`. `len()` is the number of voxels.

    Raises:
        ValueError: if the box round all voxels, once for each cloud, has over 2**62 cells.
    """

    @outside_graphs
    def __init__(
        self, cells: Array, batch: Array | None = None, *, num_clouds: int | None = None
    ) -> None:
        cells = as_tensor("cells", cells)
        check.tensor("cells", cells, check.INTEGERS)
        check.shape("cells", cells, "N", "D")
        count, dims = cells.shape
        if not 1 <= dims <= 3:
            raise ValueError(f"cells must have 1 to 3 columns, not {dims}")
        _check_count(count)
        if batch is None:
            batch = cells.new_zeros(count, dtype=torch.int64)
        batch = as_tensor("batch", batch)
        check.tensor("batch", batch, check.INTEGERS)
        check.shape("batch", batch, count)
        check.same_device("batch", batch, "cells", cells)
        backend = kernels("voxels", cells)
        with transforms.suspended():
            cells, batch = transforms.unwrapped(cells), transforms.unwrapped(batch)
            if count:
                cells, batch, lower, upper, may_repeat = backend.measure(cells, batch)
            else:
                cells, batch, may_repeat = cells.long(), batch.long(), False
                lower = upper = [0] * (1 + dims)
            num_clouds = _checked_clouds(lower[0], upper[0] if count else -1, num_clouds)
            box = Box.between(lower[1:], upper[1:], num_clouds)
            keys, order = backend.sort(backend.keys_of(cells, batch, box), box)
            duplicates = _duplicates(keys, order) if may_repeat else []
            largest = int(duplicates[1].diff().max()) if duplicates else 1
            self._numbers = _numbers_of(box, largest)
            self._parts = [cells, batch, keys, order, _packed(self._numbers), *duplicates]
        self._num_clouds = num_clouds

    @classmethod
    def _of(cls, parts: Sequence[Tensor], num_clouds: int) -> Self:
        """From the cells, the batch ids, `_keys`, `_order`, some numbers and `_duplicates`.

        The numbers are a tensor on the host, so that a compiled graph can pass them on.
        """
        voxels = object.__new__(cls)
        voxels._parts, voxels._num_clouds = list(parts), num_clouds
        return voxels

    @property
    def cells(self) -> Tensor:
        """[N, D] int64."""
        return self._parts[0]

    @property
    def batch(self) -> Tensor:
        """[N] int64: the cloud of each voxel."""
        return self._parts[1]

    @property
    def num_clouds(self) -> int:
        """The number of clouds, empty ones included."""
        return self._num_clouds

    @property
    def _keys(self) -> Tensor:
        """[N], ascending. Padding has the key `box.size`."""
        return self._parts[2]

    @property
    def _order(self) -> Tensor:
        """[N] int64: the row of each key. Among equal keys, the rows ascend."""
        return self._parts[3]

    @property
    def _box(self) -> Box:
        numbers = self._numbers
        return Box(numbers[:3], numbers[3:6], numbers[6])

    @property
    def _largest(self) -> int:
        """The most rows that share a cell."""
        return self._numbers[7]

    @cached_property
    def _numbers(self) -> Any:
        with transforms.suspended():
            return tuple(self._parts[4].numpy().tolist())

    @property
    def _duplicates(self) -> list[Tensor]:
        """Nothing if all cells differ, and else what `_duplicates` returns."""
        return self._parts[5:]

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        """These voxels on another device."""
        device = torch.device(device)
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """These voxels in page-locked memory, as `Clouds.pin_memory`."""
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        parts = [*map(move, self._parts[:4]), self._parts[4], *map(move, self._parts[5:])]
        return self._of(parts, self._num_clouds)

    def __len__(self) -> int:
        return self.cells.shape[0]

    def __repr__(self) -> str:
        kind = f"{self.cells.shape[1]} axes, {self.cells.device}"
        return f"Voxels({len(self)} voxels in {self._num_clouds} clouds, {kind})"


def _check_count(count: int) -> None:
    if count > MAX_VOXELS:
        raise ValueError(f"there are {count:,} voxels; the limit is {MAX_VOXELS:,}")


def _checked_clouds(least_id: int, most_id: int, num_clouds: int | None) -> int:
    if least_id < 0:
        raise ValueError(f"batch ids must not be negative, but one is {least_id}")
    if num_clouds is None:
        num_clouds = max(most_id + 1, 1)
    elif check.integer("num_clouds", num_clouds, 0) <= most_id:
        raise ValueError(f"batch holds the id {most_id}, but num_clouds is {num_clouds}")
    if num_clouds > MAX_CLOUDS:
        raise ValueError(
            f"batch and num_clouds give {num_clouds:,} clouds; the limit is {MAX_CLOUDS:,}"
        )
    return int(num_clouds)


def _numbers_of(box: Box, largest: int = 1) -> tuple[int, ...]:
    return *box.lower, *box.extent, box.clouds, largest


def _packed(numbers: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.array(numbers, np.int64))


def _duplicates(keys: Tensor, order: Tensor) -> list[Tensor]:
    """The groups of rows that share a cell, or nothing if there are none.

    Returns:
        `members` and `splits`, by which group g holds `members[splits[g]:splits[g + 1]]`; and for
        each key its row or, if it belongs to group g, N + g.
    """
    if not (repeats := keys[1:] == keys[:-1]).any():
        return []
    follows, precedes = (torch.nn.functional.pad(repeats, ends) for ends in ((1, 0), (0, 1)))
    is_member, is_first = follows | precedes, precedes & ~follows
    places = is_member.nonzero()[:, 0]
    group = is_first.cumsum(0) - 1
    splits = splits_of(torch.unique_consecutive(group[places], return_counts=True)[1])
    return [order[places], splits, torch.where(is_member, group + len(keys), order)]


def distinct_voxels(ascending: Tensor, box: Box, dims: int) -> tuple[list[Tensor], Tensor]:
    """The parts of a `Voxels` with each of these sorted keys once, and where each first occurs."""
    is_first = ascending < box.size
    is_first[1:] &= ascending[1:] != ascending[:-1]
    if current := padding.active():
        capacity = current.reserve_rows(is_first.sum(0, keepdim=True))
        firsts = torch.nonzero_static(is_first, size=capacity, fill_value=len(ascending))[:, 0]
        keys = torch.nn.functional.pad(ascending, (0, 1), value=0)[firsts]
        keys.masked_fill_(firsts == len(ascending), box.size)
    else:
        firsts = is_first.nonzero()[:, 0]
        padding.record(len(firsts))
        keys = ascending[firsts]
    _check_count(len(keys))
    cells, batch = kernels("voxels", keys).cells_of(keys, box, dims)
    order = torch.arange(len(keys), device=keys.device)
    return [cells, batch, keys, order, _packed(_numbers_of(box))], firsts


def reached_voxels(start: Voxels, reach: Reach, shape: Sequence[int]) -> list[Tensor]:
    """The parts of a `Voxels` with every cell that a tap reaches, within `shape` if it is given."""
    dims, backend = start.cells.shape[1], kernels("voxels", start.cells)
    box = start._box
    lower, upper = (corner[-dims:] for corner in reach.corners(box))
    if shape:
        lower = [max(low, 0) for low in lower]
        upper = [min(high, side - 1) for high, side in zip(upper, shape, strict=True)]
    end = Box.between(lower, upper, box.clouds)
    is_empty = any(low > high for low, high in zip(lower, upper, strict=True))
    keys = start._keys[:0] if is_empty else start._keys
    check_pairs(8 * len(keys) * reach.most_cells, keys.device, "kernel_size")  # sorting included
    if len(keys) * reach.most_cells > MAX_POINTS:
        raise ValueError(f"kernel_size is too large: it reaches over {MAX_POINTS:,} cells")
    ascending = backend.sort(backend.reached_keys(keys, box, reach, end), end)[0]
    return distinct_voxels(ascending, end, dims)[0]


def fake_voxels(like: Tensor, dims: int) -> list[Tensor]:
    """What a registered operator's `distinct_voxels` looks like to the compiler."""
    count = unknown_size()
    shapes: list[Any] = [(count, dims), (count,), (count,), (count,)]
    parts = [like.new_empty(*shape, dtype=torch.int64) for shape in shapes]
    return [*parts, like.new_empty(8, dtype=torch.int64, device="cpu")]
