"""Products on the tensor cores whose operands go from memory to registers, and stay there.

A fragment is a matrix of [8 * blocks, 4 * places] as one warp holds it: [blocks, places, 32 lanes].
Lane 4g + t is member t of team g. It has row g of each block, and a quarter of the columns. That is
the layout of the `mma` instructions, so the reshapes here only rename registers. If a compiler laid
them out otherwise, they would be slower, but still right.
"""

import triton.language as tl

from pointcarlo.ops.runtime.gpu import WARP, helper

LANES = tl.constexpr(WARP)


@helper
def along(COUNT: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    """A range on one of a fragment's three axes."""
    if AXIS == 0:
        numbers = tl.arange(0, COUNT)[:, None, None]
    elif AXIS == 1:
        numbers = tl.arange(0, COUNT)[None, :, None]
    else:
        numbers = tl.arange(0, COUNT)[None, None, :]
    return numbers


@helper
def shuffle(lanes: tl.tensor, sources: tl.tensor) -> tl.tensor:
    """`lanes[sources]`, where `lanes` is [32] and the last axis of `sources` is the lanes."""
    return tl.gather(lanes, sources.reshape(sources.numel), 0).reshape(sources.shape)


@helper
def constant(values: tl.tensor, loaded: tl.tensor) -> tl.tensor:
    """A fragment in float32. Only what stems from a load keeps its layout, so it takes any one."""
    return values.to(tl.float32) + loaded.to(tl.float32) * 0.0


@helper
def line(row: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Where a row starts. Unsigned factors make it one instruction."""
    return row.to(tl.uint32).to(tl.int64) * length.to(tl.uint32).to(tl.int64)


@helper
def load_coordinate(points: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Of each team's points, member t gets axis t: a third of the lookups in the cache."""
    places = index.to(tl.uint32).to(tl.int64) * 3 + along(LANES, 2) % 4 % 3
    return tl.load(points + places.reshape(places.numel))


@helper
def load_runs(
    matrix: tl.tensor, runs: tl.tensor, RUN: tl.constexpr, mask: tl.tensor = None
) -> tl.tensor:
    """[blocks, places / RUN, 32] runs of values, which are numbered through `matrix`."""
    if mask is None:
        values = tl.load(_addresses(matrix, runs, RUN))
    else:
        mask = mask.broadcast_to(runs.shape).reshape(runs.numel, 1)
        values = tl.load(_addresses(matrix, runs, RUN), mask, 0.0)
    return values


@helper
def from_runs(values: tl.tensor, BLOCKS: tl.constexpr) -> tl.tensor:
    """What `load_runs` gave, as a fragment. A loop must carry the runs, to keep their layout."""
    RUN: tl.constexpr = values.shape[1]
    RUNS: tl.constexpr = values.shape[0] // LANES // BLOCKS
    values = values.reshape(BLOCKS, RUNS, LANES, RUN).permute(0, 1, 3, 2)
    return values.reshape(BLOCKS, RUNS * RUN, LANES)


@helper
def store_runs(matrix: tl.tensor, runs: tl.tensor, fragment: tl.tensor, mask: tl.tensor) -> None:
    """As a stream, which leaves the cache to what is read more than once."""
    RUN: tl.constexpr = fragment.numel // runs.numel
    values = fragment.reshape(runs.shape[0], runs.shape[1], RUN, LANES).permute(0, 1, 3, 2)
    values, mask = values.reshape(runs.numel, RUN), mask.broadcast_to(runs.shape)
    targets = _addresses(matrix, runs, RUN)
    tl.store(targets, values, mask.reshape(runs.numel, 1), cache_modifier=".cs")


@helper
def _addresses(matrix: tl.tensor, runs: tl.tensor, RUN: tl.constexpr) -> tl.tensor:
    """In two axes, which leaves Triton no choice of lanes."""
    return matrix + runs.reshape(runs.numel, 1) * RUN + tl.arange(0, RUN)[None, :]


@helper
def product(left: tl.tensor, right: tl.tensor, sums: tl.tensor = None) -> tl.tensor:
    """The matrix `sums + left @ right.T`, from two fragments. Float32 counts as TF32."""
    ROWS: tl.constexpr = 8 * left.shape[0]
    COLUMNS: tl.constexpr = 8 * right.shape[0]
    INNER: tl.constexpr = 4 * left.shape[1]
    RUN: tl.constexpr = 32 // left.dtype.primitive_bitwidth
    left = left.reshape(ROWS // 8, INNER // 4 // RUN, RUN, 8, 4).permute(0, 3, 1, 4, 2)
    right = right.reshape(COLUMNS // 8, INNER // 4 // RUN, RUN, 8, 4).permute(1, 4, 2, 0, 3)
    return tl.dot(left.reshape(ROWS, INNER), right.reshape(INNER, COLUMNS), sums, "tf32")


@helper
def from_product(matrix: tl.tensor) -> tl.tensor:
    """As a fragment. Member t has the columns 8j + 2t, and then the columns 8j + 2t + 1."""
    BLOCKS: tl.constexpr = matrix.shape[0] // 8
    ACROSS: tl.constexpr = matrix.shape[1] // 8
    parts = matrix.reshape(BLOCKS, 8, ACROSS, 4, 2)
    return parts.permute(0, 4, 2, 1, 3).reshape(BLOCKS, 2 * ACROSS, LANES)


@helper
def split(values: tl.tensor) -> tl.tuple:
    """Float32 as the nearest TF32 number, and the rest.

    Three TF32 products of such parts are as accurate as one in float32. Tensor cores round their
    sums towards zero, so the small terms must come first, and long sums must be added up outside.
    """
    high = (values.to(tl.int32, bitcast=True) + 0x1000 & -0x2000).to(tl.float32, bitcast=True)
    return high, values - high


@helper
def add_product(
    sums: tl.tensor, left: tl.tensor, right: tl.tensor, EXACT: tl.constexpr
) -> tl.tensor:
    if EXACT:
        left_high, left_low = split(left)
        right_high, right_low = split(right)
        small = product(left_high, right_low, product(left_low, right_high))
        sums += product(left_high, right_high, small)
    else:
        sums = product(left, right, sums)
    return sums
