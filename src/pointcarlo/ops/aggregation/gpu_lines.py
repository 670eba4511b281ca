"""How kernels that gather whole rows of features map their work to lanes.

A line is one group of channels of one row. It takes as many lanes as it has 16-byte vectors, and
walks the row's pairs in their order, several loads at a time. A program holds the lines of rows
that follow each other in the visiting order: they gather nearly the same points, at nearly the
same time, so most loads hit the first cache.

A step ends by loading the next step's rows, and the indices of the one after. Within one step the
assembler would put each load just before its use, and wait for them one by one.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import WARP, Kernel, ceil_div, helper

WIDEST_TILE = 1024  # a wider group takes several lines


class Tuning(NamedTuple):
    warps: int
    unroll: int  # pairs that a line loads at a time


def launch(
    function: Kernel, tuning: Tuning, rows: Rows, gathered: Tensor, groups: int, *arguments: Any
) -> None:
    """The kernel takes the lists, `gathered`, the arguments, the row count and the tile's shape."""
    per_row, shape = _shape(tuning, groups, gathered.shape[1] // groups, gathered.element_size())
    function.launch(
        ceil_div(rows.count * per_row, shape["LINES"]), rows.order, rows.splits, rows.indices,
        rows.count, gathered, *arguments, **shape,
    )  # fmt: skip


@cache
def _shape(tuning: Tuning, groups: int, width: int, itemsize: int) -> tuple[int, dict[str, int]]:
    tile = min(triton.next_power_of_2(width), WIDEST_TILE)
    at_once = tuning.warps * WARP * math.gcd(width, 16 // itemsize)
    shape = {"GROUPS": groups, "WIDTH": width, "TILE": tile}
    shape["LINES"] = max(at_once // tile, 1)
    shape["UNROLL"] = max(tuning.unroll // ceil_div(tile, at_once), 1)
    return groups * ceil_div(width, tile), shape | {"num_warps": tuning.warps}


@helper
def locate(
    order: tl.tensor, splits: tl.tensor, count: tl.tensor, GROUPS: tl.constexpr,
    WIDTH: tl.constexpr, TILE: tl.constexpr, LINES: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Each line's row, part of that row, first pair and length, and whether the line exists."""
    PARTS: tl.constexpr = GROUPS * ((WIDTH + TILE - 1) // TILE)
    line = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    exists = line // PARTS < count
    row = tl.load(order + line // PARTS, exists, 0).to(tl.int64)
    start = tl.load(splits + row)
    length = tl.where(exists, (tl.load(splits + row + 1) - start).to(tl.int32), 0)
    return row, (line % PARTS).to(tl.int32), start, length, exists


@helper
def columns_of(part: tl.tensor, WIDTH: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Each line's group and columns, and which of those lie within the group."""
    CHUNKS: tl.constexpr = (WIDTH + TILE - 1) // TILE
    within = part % CHUNKS * TILE + tl.arange(0, TILE)[None, :]
    fits = tl.full([1, 1], True, tl.int1) if WIDTH % TILE == 0 else within < WIDTH
    return part // CHUNKS, part // CHUNKS * WIDTH + within, fits


@helper
def load_run(
    first: tl.tensor, step: tl.tensor, length: tl.tensor, UNROLL: tl.constexpr
) -> tl.tuple:
    """Each line's next entries of a list, and 0 past its end."""
    run = ()
    for turn in tl.static_range(UNROLL):
        run += (tl.load(first + step + turn, turn < length - step, 0),)
    return run


@helper
def number_run(
    pairs: tl.tensor, start: tl.tensor, step: tl.tensor, length: tl.tensor, UNROLL: tl.constexpr
) -> tl.tuple:
    """Where each line's next pairs stand in the list by query. `pairs` is None for that list."""
    if pairs is None:
        run = ()
        for turn in tl.static_range(UNROLL):
            run += (start + step + turn,)
    else:
        run = load_run(pairs + start, step, length, UNROLL)
    return run


@helper
def gather_run(
    columns: tl.tensor, STRIDE: tl.constexpr, run: tl.tuple, left: tl.tensor, fits: tl.tensor,
    OTHER: tl.constexpr = 0,
) -> tl.tuple:  # fmt: skip
    """The rows of a matrix that `run` names, and `OTHER` where a line has no more pairs `left`."""
    rows = ()
    for turn in tl.static_range(len(run)):
        rows += (tl.load(columns + run[turn].to(tl.int64) * STRIDE, (turn < left) & fits, OTHER),)
    return rows
