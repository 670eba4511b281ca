import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops._triton import ceil_div, helper, kernel, launch, load_point
from pointcarlo.ops.grid.layout import FARTHEST_CELL, RUNS, Layout, SortedPoints

_BLOCK = 512
_FARTHEST_CELL = tl.constexpr(float(FARTHEST_CELL))
RUN_BOUNDS = tl.constexpr(2 * RUNS)


def cell_keys(points: Tensor, batch: Tensor, layout: Layout) -> Tensor:
    keys, count = torch.empty_like(batch), points.shape[0]
    launch(
        _cell_keys, ceil_div(count, _BLOCK), points, batch, layout.corners, layout.radii, keys,
        count, *layout.bits, layout.margin, _BLOCK,
    )  # fmt: skip
    return keys


@kernel
def _cell_keys(
    points: tl.tensor, batch: tl.tensor, corners: tl.tensor, radii: tl.tensor, keys: tl.tensor,
    count: tl.int32, x_bits: tl.int32, y_bits: tl.int32, z_bits: tl.int32,
    MARGIN: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    point = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    cloud = tl.load(batch + point)
    size = tl.load(radii + cloud) * MARGIN
    position, corner = load_point(points, point), load_point(corners, cloud)
    x = (_cell(position[0], size) - _cell(corner[0], size)) & _last(x_bits)
    y = (_cell(position[1], size) - _cell(corner[1], size)) & _last(y_bits)
    z = tl.minimum(tl.maximum(_cell(position[2], size) - _cell(corner[2], size), 0), _last(z_bits))
    tl.store(keys + point, ((cloud << x_bits | x) << y_bits | y) << z_bits | z)


@helper
def _cell(value: tl.tensor, size: tl.tensor) -> tl.tensor:
    cell = tl.floor(value.to(tl.float64) / size)
    return tl.minimum(tl.maximum(cell, -_FARTHEST_CELL), _FARTHEST_CELL).to(tl.int64)


@helper
def _last(bits: tl.tensor) -> tl.tensor:
    return (tl.full([], 1, tl.int64) << bits) - 1


def sort_keys(keys: Tensor, key_bits: int) -> tuple[Tensor, Tensor]:
    """torch's radix sort makes one pass per byte of the type, so the narrowest type is fastest."""
    narrowest = torch.int16 if key_bits < 16 else torch.int32 if key_bits < 32 else torch.int64
    keys, order = torch.sort(keys.to(narrowest), stable=True)
    return keys, order


def arrange(points: Tensor, keys: Tensor, order: Tensor, layout: Layout) -> SortedPoints:
    count = points.shape[0]
    narrow_order, coordinates = order.new_empty(count, dtype=torch.int32), points.new_empty(3, count)
    launch(_gather, ceil_div(count, _BLOCK), points, order, narrow_order, coordinates, count, _BLOCK)
    return SortedPoints(keys.long(), narrow_order, coordinates, layout)


@kernel
def _gather(
    points: tl.tensor, order: tl.tensor, narrow_order: tl.tensor, coordinates: tl.tensor,
    count: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    place = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    point = tl.load(order + place)
    tl.store(narrow_order + place, point.to(tl.int32))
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
    """[M, 9, 2] int32: for each sorted query, the ranges of sorted sources in the cells round it."""
    count, sources = query.keys.shape[0], source.keys.shape[0]
    runs = query.order.new_empty(count, RUNS, 2)
    launch(
        _find_runs, ceil_div(count * 2 * RUNS, _BLOCK), source.keys, query.keys, runs, sources,
        sources.bit_length(), count, *source.layout.bits, _BLOCK,
    )  # fmt: skip
    return runs


@kernel
def _find_runs(
    keys: tl.tensor, query_keys: tl.tensor, runs: tl.tensor, sources: tl.int32, steps: tl.int32,
    count: tl.int32, x_bits: tl.int32, y_bits: tl.int32, z_bits: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One lane per bound, each a binary search. A warp's searches mostly read the same keys."""
    first = tl.program_id(0).to(tl.int64) * BLOCK
    within = (first % RUN_BOUNDS).to(tl.int32) + tl.arange(0, BLOCK)
    query, bound = first // RUN_BOUNDS + within // RUN_BOUNDS, within % RUN_BOUNDS
    key = tl.load(query_keys + query, query < count, 0)
    z, y, x = key & _last(z_bits), key >> z_bits, key >> z_bits >> y_bits
    x = x & ~_last(x_bits) | (x + (bound // 6 - 1)) & _last(x_bits)
    y = (y + (bound // 2 % 3 - 1)) & _last(y_bits)
    z = tl.where(bound % 2 == 0, tl.maximum(z - 1, 0), tl.minimum(z + 1, _last(z_bits)) + 1)
    target = ((x << y_bits | y) << z_bits) + z
    smaller = tl.zeros([BLOCK], tl.int32)
    for step in range(steps):
        trial = tl.minimum(smaller + (1 << steps - 1 - step), sources)
        smaller = tl.where(tl.load(keys + trial - 1) < target, trial, smaller)
    tl.store(runs + first + tl.arange(0, BLOCK), smaller, query < count)
