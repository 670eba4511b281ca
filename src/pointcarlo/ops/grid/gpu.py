import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.grid.keys import FARTHEST_CELL, RUNS, KeyLayout, SortedPoints
from pointcarlo.ops.runtime.gpu import WARP, ceil_div, helper, kernel, load_point
from pointcarlo.ops.runtime.padding import true_rows

_BLOCK, _FEW_BLOCKS = 128, 256
_LAST_NARROW_KEY = tl.constexpr(2**31 - 1)
_FARTHEST_CELL = tl.constexpr(float(FARTHEST_CELL))
RUN_BOUNDS = tl.constexpr(2 * RUNS)


def sort_points(points: Tensor, batch: Tensor, layout: KeyLayout) -> SortedPoints:
    count, is_narrow = points.shape[0], layout.key_bits < 32  # such keys sort in half the time
    keys = batch.new_empty(count, dtype=torch.int32 if is_narrow else torch.int64)
    order, blocks = torch.empty_like(batch, dtype=torch.int32), ceil_div(count, _BLOCK)
    ranges = keys.new_empty(blocks, 2)
    _cell_keys.launch(
        blocks, points, batch, layout.corners, layout.radii, keys, ranges, true_rows(points),
        count, layout.radii.shape[0], *layout.bits, layout.margin, _BLOCK,
    )  # fmt: skip
    placed = SortedPoints(torch.empty_like(batch), order, points.new_empty(3, count), layout)
    if is_narrow and blocks <= _FEW_BLOCKS:
        _sort_by_counting.launch(
            ceil_div(count, WARP), ranges, points, keys, *placed[:3], count, WARP, _BLOCK,
            _FEW_BLOCKS,
        )  # fmt: skip
    else:
        wide_order = torch.sort(keys, stable=True)[1]
        _gather.launch(blocks, wide_order, points, keys, *placed[:3], count, _BLOCK)
    return placed


@kernel
def _cell_keys(
    points: tl.tensor, batch: tl.tensor, corners: tl.tensor, radii: tl.tensor, keys: tl.tensor,
    ranges: tl.tensor, true_count: tl.tensor, count: tl.int32, clouds: tl.int64,
    x_bits: tl.int32, y_bits: tl.int32, z_bits: tl.int32, MARGIN: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    point = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    cloud = tl.load(batch + point)
    size = tl.load(radii + cloud) * MARGIN
    position, corner = load_point(points, point), load_point(corners, cloud)
    x = (_cell(position[0], size) - _cell(corner[0], size)) & _last(x_bits)
    y = (_cell(position[1], size) - _cell(corner[1], size)) & _last(y_bits)
    z = tl.minimum(tl.maximum(_cell(position[2], size) - _cell(corner[2], size), 0), _last(z_bits))
    key = ((cloud << x_bits | x) << y_bits | y) << z_bits | z
    if true_count is not None:  # the last key, with which the stable sort leaves padding last
        key = tl.where(point < tl.load(true_count), key, (clouds << x_bits + y_bits + z_bits) - 1)
    key = key.to(keys.dtype.element_ty)
    tl.store(keys + point, key)
    tl.store(ranges + 2 * tl.program_id(0), tl.min(key))
    tl.store(ranges + 2 * tl.program_id(0) + 1, tl.max(key))


@helper
def _cell(value: tl.tensor, size: tl.tensor) -> tl.tensor:
    cell = tl.floor(value.to(tl.float64) / size)
    return tl.minimum(tl.maximum(cell, -_FARTHEST_CELL), _FARTHEST_CELL).to(tl.int64)


@helper
def _last(bits: tl.tensor) -> tl.tensor:
    return (tl.full([], 1, tl.int64) << bits) - 1


def sort_keys(keys: Tensor, key_bits: int) -> tuple[Tensor, Tensor]:
    keys, order = torch.sort(keys.int() if key_bits < 32 else keys, stable=True)
    return keys, order


@kernel
def _gather(
    wide_order: tl.tensor, points: tl.tensor, keys: tl.tensor, sorted_keys: tl.tensor,
    order: tl.tensor, coordinates: tl.tensor, count: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    place = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    _move(tl.load(wide_order + place), place, points, keys, sorted_keys, order, coordinates, count)


@kernel
def _sort_by_counting(
    ranges: tl.tensor, points: tl.tensor, keys: tl.tensor, sorted_keys: tl.tensor,
    order: tl.tensor, coordinates: tl.tensor, count: tl.int32, POINTS: tl.constexpr,
    BLOCK: tl.constexpr, BLOCKS: tl.constexpr,
) -> None:  # fmt: skip
    """A point's place is the number of those before it. For few, a radix sort takes longer.

    Blocks whose range of keys lies all to one side, as that of another cloud does, are not read.
    """
    point = tl.minimum(tl.program_id(0) * POINTS + tl.arange(0, POINTS), count - 1)
    key, block = tl.load(keys + point), tl.arange(0, BLOCKS)
    sizes = tl.minimum(tl.maximum(count - block * BLOCK, 0), BLOCK)
    is_lower = tl.load(ranges + 2 * block + 1, sizes > 0, 0) < tl.min(key)
    is_near = (sizes > 0) & ~is_lower & (tl.load(ranges + 2 * block, sizes > 0, 0) <= tl.max(key))
    first, last = tl.min(tl.where(is_near, block, BLOCKS)), tl.max(tl.where(is_near, block, 0))
    unread = tl.sum(tl.where(is_lower & ((block < first) | (block > last)), sizes, 0))

    before = tl.zeros([POINTS, BLOCK], tl.int32)
    for start in range(first * BLOCK, last * BLOCK + 1, BLOCK):
        other = start + tl.arange(0, BLOCK)[None, :]
        theirs = tl.load(keys + other, other < count, _LAST_NARROW_KEY)
        before += (theirs - (other < point[:, None]).to(tl.int32) < key[:, None]).to(tl.int32)
    _move(point, unread + tl.sum(before, 1), points, keys, sorted_keys, order, coordinates, count)


@helper
def _move(
    point: tl.tensor, place: tl.tensor, points: tl.tensor, keys: tl.tensor, sorted_keys: tl.tensor,
    order: tl.tensor, coordinates: tl.tensor, count: tl.tensor,
) -> None:  # fmt: skip
    tl.store(order + place, point.to(tl.int32))
    tl.store(sorted_keys + place, tl.load(keys + point).to(tl.int64))
    position = load_point(points, point)
    for axis in tl.static_range(3):
        tl.store(coordinates + axis * count.to(tl.int64) + place, position[axis])


@helper
def load_sorted(coordinates: tl.tensor, count: tl.tensor, place: tl.tensor) -> tl.tuple:
    y_row = coordinates + count
    return tl.load(coordinates + place), tl.load(y_row + place), tl.load(y_row + count + place)


@helper
def squared_distance(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """Launch with `enable_fp_fusion=False`: every kernel and device then finds the same pairs."""
    x, y, z = a[0] - b[0], a[1] - b[1], a[2] - b[2]
    return x * x + y * y + z * z


def nearby_runs(source: SortedPoints, query: SortedPoints) -> Tensor:
    """[M, 9, 2] int32: for each sorted query, the ranges of the sorted sources round it."""
    count, sources = query.keys.shape[0], source.keys.shape[0]
    runs = query.order.new_empty(count, RUNS, 2)
    _find_runs.launch(
        ceil_div(count, _BLOCK) * 3, source.keys, query.keys, runs, true_rows(source.keys),
        true_rows(query.keys), sources, sources.bit_length(), count, *source.layout.bits, _BLOCK,
    )  # fmt: skip
    return runs


@kernel
def _find_runs(
    keys: tl.tensor, query_keys: tl.tensor, runs: tl.tensor, true_sources: tl.tensor,
    true_count: tl.tensor, sources: tl.int32, steps: tl.int32, count: tl.int32, x_bits: tl.int32,
    y_bits: tl.int32, z_bits: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A lane takes one query and one step in x, and bisects for those three runs side by side."""
    query = tl.minimum(tl.program_id(0) // 3 * BLOCK + tl.arange(0, BLOCK), count - 1)
    slab, key = tl.program_id(0) % 3, tl.load(query_keys + query)
    z, y, x = key & _last(z_bits), key >> z_bits, key >> z_bits >> y_bits
    x = x & ~_last(x_bits) | (x + (slab - 1)) & _last(x_bits)
    targets, bounds = (), ()
    for run in tl.static_range(3):
        column = (x << y_bits | (y + (run - 1)) & _last(y_bits)) << z_bits
        targets += column + tl.maximum(z - 1, 0), column + tl.minimum(z + 1, _last(z_bits)) + 1
        bounds += tl.zeros_like(query), tl.zeros_like(query)
    for step in range(steps):
        moved = ()
        for bound in tl.static_range(6):
            trial = tl.minimum(bounds[bound] + (1 << steps - 1 - step), sources)
            moved += (tl.where(tl.load(keys - 1 + trial) < targets[bound], trial, bounds[bound]),)
        bounds = moved
    for run in tl.static_range(3):
        start = runs + query.to(tl.int64) * RUN_BOUNDS + (slab * 3 + run) * 2
        both = tl.join(bounds[2 * run], bounds[2 * run + 1])
        if true_sources is not None:
            both = tl.minimum(both, tl.load(true_sources).to(tl.int32))
        if true_count is not None:
            both = tl.where(query[:, None] < tl.load(true_count), both, 0)
        tl.store(start[:, None] + tl.arange(0, 2), both)
