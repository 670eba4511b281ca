"""Kernel maps: which input voxel each tap of each output voxel reads."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.runtime import dispatch, transforms
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import operator
from pointcarlo.ops.search.limits import check_pairs
from pointcarlo.ops.sparseconv.table import TapTable, tiles_length
from pointcarlo.ops.voxels.api import Voxels, fake_voxels, reached_voxels
from pointcarlo.ops.voxels.box import Reach, triple

MAX_TAPS = 2**12
_LONGEST_STEP = 2**20  # with cells within 2**40 of the origin, no product then leaves int64

Sizes = int | Sequence[int]


class KernelWindow(NamedTuple):
    """Tap j of the output cell o reads the cell `o * stride - padding + j * dilation`.

    Where it is transposed, the output and the input have changed places.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    is_submanifold: bool
    is_transposed: bool

    def flat(self) -> list[int]:
        flags = int(self.is_submanifold), int(self.is_transposed)
        return [*self.size, *self.stride, *self.padding, *self.dilation, *flags]

    @classmethod
    def whole(cls, flat: Sequence[int]) -> Self:
        dims = (len(flat) - 2) // 4
        size, stride, padding, dilation = (tuple(flat[i * dims :][:dims]) for i in range(4))
        return cls(size, stride, padding, dilation, bool(flat[-2]), bool(flat[-1]))

    def transposed(self) -> "KernelWindow":
        return KernelWindow(*self[:5], not self.is_transposed)

    @lru_cache(maxsize=256)  # noqa: B019
    def reach(self) -> Reach:
        """From an output to its inputs. Transposed taps come in reverse, so that cells ascend."""
        size, stride, step = (triple(part, 1) for part in (self.size, self.stride, self.dilation))
        if not self.is_transposed:
            return Reach(size, stride, triple([-p for p in self.padding], 0), step, (1, 1, 1))
        axes = zip(self.size, self.padding, self.dilation, strict=True)
        offset = triple([p - (k - 1) * d for k, p, d in axes], 0)
        return Reach(size, (1, 1, 1), offset, step, stride)

    def centre(self) -> int:
        """The row of a submanifold table in which every voxel reads itself."""
        tap = 0
        for size in self.size:
            tap = tap * size + size // 2
        return math.prod(self.size) - 1 - tap if self.is_transposed else tap


class KernelMap:
    """For each output voxel and each tap of a kernel, the input voxel that it reads.

    `ops.submanifold_map` and `ops.strided_map` build it. All layers with the same kernel on the
    same voxels should share one, since it also keeps what their backward passes need.
    """

    _source: Voxels
    _query: Voxels
    _window: KernelWindow
    _table: TapTable
    _derived: dict[tuple[str, bool], Any]  # shared with the transposed map

    def __init__(self) -> None:
        raise TypeError("a KernelMap comes from ops.submanifold_map or ops.strided_map")

    @classmethod
    def _of(
        cls, source: Voxels, query: Voxels, window: KernelWindow, parts: Sequence[Tensor]
    ) -> Self:
        """`parts` are the table's sources, and then its tiles."""
        built = object.__new__(cls)
        built._source, built._query, built._window, built._derived = source, query, window, {}
        is_symmetric = window.is_submanifold and not source._duplicates
        is_symmetric = is_symmetric and all(size % 2 == 1 for size in window.size)
        flags = window.is_transposed, is_symmetric
        built._table = TapTable(parts[0], query._order, *flags, list(parts[1:]), [])
        return built

    @property
    def source(self) -> Voxels:
        """The voxels that carry features."""
        return self._source

    @property
    def query(self) -> Voxels:
        """The voxels that receive them."""
        return self._query

    @property
    def kernel_size(self) -> tuple[int, ...]:
        """The number of taps along each axis."""
        return self._window.size

    def transpose(self) -> "KernelMap":
        """The same pairs with the same taps, leading from the queries back to the sources.

        A convolution on it is the inverse convolution, which restores the voxels and their order.
        """
        sides = self._query, self._source, self._window.transposed()
        if torch.compiler.is_compiling():
            if self._table.is_symmetric:
                return KernelMap._of(*sides, self._parts())
            return _built(*sides)
        other = object.__new__(KernelMap)
        other._source, other._query, other._window = sides
        other._derived, is_transposed = self._derived, self._window.is_transposed
        if (key := ("table", not is_transposed)) not in self._derived:
            self._derived["table", is_transposed] = self._table
            if self._table.is_symmetric:
                self._derived[key] = self._table._replace(is_mirrored=not is_transposed)
            else:
                self._derived[key] = _built(*sides)._table
        other._table = self._derived[key]
        return other

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> "KernelMap":
        """This map and its voxels on another device."""
        device = torch.device(device)
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "KernelMap":
        """This map and its voxels in page-locked memory, as `Clouds.pin_memory`."""
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> "KernelMap":
        source = self._source._map(move)
        query = source if self._query is self._source else self._query._map(move)
        if dispatch.name_for(query.cells) != "gpu":
            return KernelMap._of(source, query, self._window, [move(self._table.sources)])
        if not self._table.tiles:  # a GPU finds the table again as it lists the tiles
            return _built(source, query, self._window)
        return KernelMap._of(source, query, self._window, list(map(move, self._parts())))

    def _parts(self) -> list[Tensor]:
        return [self._table.sources, *self._table.tiles]

    def _flat(self) -> tuple[list[Tensor], list[Tensor], list[int], list[Tensor]]:
        """What a registered operator takes, and gives to `whole_map`."""
        return self._source._parts, self._query._parts, self._window.flat(), self._parts()

    def _groups(self) -> list[Tensor]:
        """The members and splits of the duplicates whose sums the table reads after row N."""
        return self._source._duplicates[:2] if _adds_duplicates(self._window) else []

    def __getstate__(self) -> tuple:
        """Leaves out the caches, and names no private class."""
        return self._source, self._query, self._window.flat(), self._parts()

    def __setstate__(self, state: tuple) -> None:
        source, query, window, parts = state
        vars(self).update(vars(self._of(source, query, KernelWindow.whole(window), parts)))

    def __repr__(self) -> str:
        sizes = f"{len(self._query)} queries, {len(self._source)} sources"
        return f"KernelMap(kernel_size={self.kernel_size}, {sizes}, {self._table.sources.device})"


def submanifold_map(voxels: Voxels, kernel_size: Sizes = 3, *, dilation: Sizes = 1) -> KernelMap:
    """The map of a convolution that keeps the voxels, and their order.

    Tap j of the cell x reads the cell `x + (j - kernel_size // 2) * dilation`. Where a cell
    occurs several times, the centre tap reads the row itself, and other taps read the lowest row.

    Args:
        kernel_size: a number, or one for each axis.
        dilation: the same.
    """
    check.instance("voxels", voxels, Voxels)
    dims = voxels.cells.shape[1]
    size, dilation = checked_kernel(kernel_size, dims), _per_axis("dilation", dilation, dims, 1)
    padding = tuple(k // 2 * d for k, d in zip(size, dilation, strict=True))
    return _built(voxels, voxels, KernelWindow(size, (1,) * dims, padding, dilation, True, False))


def strided_map(
    voxels: Voxels,
    kernel_size: Sizes = 2,
    stride: Sizes = 2,
    *,
    padding: Sizes | None = None,
    dilation: Sizes = 1,
    shape: Sequence[int] | None = None,
    transposed: bool = False,
) -> KernelMap:
    """The map of a convolution or pooling with an output wherever its window holds a voxel.

    Tap j of the output cell o reads the cell `o * stride - padding + j * dilation`, as in torch.
    The outputs are the map's `query`, ordered by cloud and then by cell. Rows that share a cell
    all count. To come back to `voxels`, use the map's `transpose()`.

    Args:
        kernel_size: a number, or one for each axis, as are the next three.
        stride: with 1, the set of voxels grows by the kernel's reach.
        padding: by default `(kernel_size - 1) // 2 * dilation`.
        dilation: the distance between taps.
        shape: keeps only the outputs from 0 to below this size on each axis. Without it, the grid
            has no bounds, and no voxel is lost at an edge.
        transposed: makes finer voxels, as torch's transposed convolution does: through tap j, the
            cell i writes to the output cell `i * stride - padding + j * dilation`.
    """
    check.instance("voxels", voxels, Voxels)
    check.instance("transposed", transposed, bool)
    dims = voxels.cells.shape[1]
    size, dilation = checked_kernel(kernel_size, dims), _per_axis("dilation", dilation, dims, 1)
    if padding is None:
        padding = tuple((k - 1) // 2 * d for k, d in zip(size, dilation, strict=True))
    else:
        padding = _per_axis("padding", padding, dims, 0)
    window = KernelWindow(
        size, _per_axis("stride", stride, dims, 1), padding, dilation, False, transposed
    )
    bounds = [] if shape is None else list(_per_axis("shape", shape, dims, 0, math.inf))
    if torch.compiler.is_compiling():
        parts = _registered_outputs(voxels._parts, window.flat(), bounds)
    else:
        transforms.refuse_unsupported()
        with transforms.suspended():
            parts = reached_voxels(voxels, window.transposed().reach(), bounds)
    return _built(voxels, Voxels._of(parts, voxels.num_clouds), window)


def checked_kernel(kernel_size: Sizes, dims: int) -> tuple[int, ...]:
    size = _per_axis("kernel_size", kernel_size, dims, 1)
    if math.prod(size) > MAX_TAPS:
        raise ValueError(
            f"kernel_size {size} has {math.prod(size):,} taps; the limit is {MAX_TAPS:,}"
        )
    return size


def _per_axis(
    name: str, value: Sizes, dims: int, least: int, most: float = _LONGEST_STEP
) -> tuple[int, ...]:
    if isinstance(value, int) or not isinstance(value, Sequence):
        sizes = (check.integer(name, value, least),) * dims
    elif len(value) == dims:
        sizes = tuple(check.integer(name, each, least) for each in value)
    else:
        raise ValueError(f"{name} must be one number or {dims}, one for each axis, not {value}")
    if max(sizes) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return sizes


def whole_map(
    source: Sequence[Tensor], query: Sequence[Tensor], window: Sequence[int],
    parts: Sequence[Tensor],
) -> KernelMap:  # fmt: skip
    """From `KernelMap._flat`. The number of clouds is left out, since no kernel needs it."""
    return KernelMap._of(
        Voxels._of(source, 0), Voxels._of(query, 0), KernelWindow.whole(window), parts
    )


def _built(source: Voxels, query: Voxels, window: KernelWindow) -> KernelMap:
    if torch.compiler.is_compiling():
        parts = registered_table(source._parts, query._parts, window.flat())
    else:
        transforms.refuse_unsupported()
        with transforms.suspended():
            parts = _table_parts(source, query, window)
    return KernelMap._of(source, query, window, parts)


def _adds_duplicates(window: KernelWindow) -> bool:
    """Whether a tap reads all the rows of a cell. Else it reads the lowest."""
    return window.is_transposed or not window.is_submanifold


def _table_parts(source: Voxels, query: Voxels, window: KernelWindow) -> list[Tensor]:
    keys, reach, duplicates = query._keys, window.reach(), source._duplicates
    pairs = math.prod(window.size) * keys.shape[0]
    check_pairs(2 * pairs, keys.device, "kernel_size")  # the table, and its tiles
    end, end_keys = source._box, source._keys
    values = duplicates[2] if duplicates and _adds_duplicates(window) else source._order
    if not end_keys.shape[0]:  # a search needs a key, and no tap reaches this one
        end_keys, values = end_keys.new_full((1,), end.size), values.new_zeros(1)
    found = kernels("voxels", keys).find(
        keys, query._box, reach, end, end_keys, values, source._largest
    )
    sources = found[0]
    if duplicates and window.is_submanifold:
        if window.is_transposed:  # only the lowest row of a cell was read by other voxels
            sources[:, 1:].masked_fill_(keys[1:] == keys[:-1], -1)
        sources[window.centre()] = query._order
    return [sources, *kernels("sparseconv", keys).list_tiles(found, query._order, reach.taps)]


def _fake_table(source: list[Tensor], query: list[Tensor], window: list[int]) -> list[Tensor]:
    taps, count = math.prod(window[: (len(window) - 2) // 4]), query[0].shape[0]
    shapes: list[tuple[int, ...]] = [(taps, count)]
    if dispatch.name_for(query[0]) == "gpu":
        shapes.append((tiles_length(taps, count),))
    return [query[0].new_empty(shape, dtype=torch.int32) for shape in shapes]


@operator("kernel_map", _fake_table)
def registered_table(source: list[Tensor], query: list[Tensor], window: list[int]) -> list[Tensor]:
    return _table_parts(Voxels._of(source, 0), Voxels._of(query, 0), KernelWindow.whole(window))


@operator("strided_voxels", lambda voxels, *_: fake_voxels(voxels[0], voxels[0].shape[1]))
def _registered_outputs(voxels: list[Tensor], window: list[int], shape: list[int]) -> list[Tensor]:
    reach = KernelWindow.whole(window).transposed().reach()
    return [part.long() for part in reached_voxels(Voxels._of(voxels, 0), reach, shape)]
