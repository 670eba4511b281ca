"""Two lists of a table's pairs, which all layers on the same map share.

The convolution multiplies a whole tile of outputs for each tap that any of them has. So its tiles
are made of outputs that have nearly the same taps, and a tile of a 3×3×3 kernel visits about 11 of
the 27 on a scan with 7.4 pairs for each voxel. The weights' gradient takes each tap's true pairs.
"""

import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel
from pointcarlo.ops.sparseconv.table import (
    SPAN,
    TILE,
    TapTable,
    listed_taps,
    pairs_length,
    tiles_length,
)
from pointcarlo.ops.voxels.box import Triple
from pointcarlo.ops.voxels.signatures import signature_bits

_FILL = {"AT_ONCE": 32, "num_warps": 4}


def list_tiles(found: list[Tensor], order: Tensor, kernel_size: Triple) -> list[Tensor]:
    """Sorts the outputs by their signature, in which each tap that they have sets a bit.

    Returns:
        One tensor, with `tile_rows` [tiles, K + 1, TILE] and then `tile_taps` [tiles, K + 1]. Slot
        0 has a tile's output rows and the number of its taps. Each further slot has the input rows
        of one tap, and that tap. A row of -1 is none. The slots after the last tap are not filled.
    """
    sources, signatures = found
    (taps, count), bits = sources.shape, signature_bits(kernel_size, sources.device)
    signatures, columns = signatures.sort(stable=True, descending=True)  # the slow tiles first
    lists = sources.new_empty(tiles_length(taps, count))
    arguments = sources, order, bits, signatures, columns, lists, count, taps, TILE
    _fill_tiles.launch(ceil_div(count, TILE), *arguments, **_FILL)
    return [lists]


@kernel
def _fill_tiles(
    sources: tl.tensor, order: tl.tensor, bits: tl.tensor, signatures: tl.tensor,
    columns: tl.tensor, lists: tl.tensor, count: tl.int64, TAPS: tl.constexpr, TILE: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one tile. The signatures spare it most reads of entries that are empty."""
    tile, lane = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    place = tile * TILE + lane
    column = tl.load(columns + place, place < count, 0)
    gray = tl.load(signatures + place, place < count, 0)
    signature = gray ^ gray >> 1
    tile_rows, tile_taps = lists_of_tile(lists, tile, tl.num_programs(0), TAPS, TILE)
    filled = 0
    for first in range(0, TAPS, AT_ONCE):
        tap = first + tl.arange(0, AT_ONCE)
        may_exist = tl.load(bits + tap, tap < TAPS, 0)[:, None] & signature[None, :] != 0
        rows = tl.load(sources + tap[:, None] * count + column[None, :], may_exist, -1)
        is_used = tl.max(rows, 1) >= 0
        slot = filled + tl.cumsum(is_used.to(tl.int32))
        tl.store(tile_rows + slot[:, None] * TILE + lane[None, :], rows, is_used[:, None])
        tl.store(tile_taps + slot, tap, is_used)
        filled = tl.max(slot)
    tl.store(tile_rows + lane, tl.load(order + column, place < count, -1).to(tl.int32))
    tl.store(tile_taps, filled)


@helper
def lists_of_tile(
    lists: tl.tensor, tile: tl.tensor, tiles: tl.tensor, taps: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """Where one tile's `tile_rows` and `tile_taps` begin."""
    return lists + tile * (taps + 1) * TILE, lists + (tiles.to(tl.int64) * TILE + tile) * (taps + 1)


def list_pairs(table: TapTable) -> list[Tensor]:
    """Moves each tap's pairs to the front, in the table's order, which is that of space.

    Returns:
        One tensor, with `pairs` [2, taps, M], the output rows and the input rows; and then `ends`
        [2, taps, spans]: how many pairs a tap has up to the end of each span of the table's
        columns, and within it.
    """
    sources, count = table.sources, table.order.shape[0]
    taps, spans = listed_taps(sources.shape[0], table.is_symmetric), ceil_div(count, SPAN)
    pairs = sources.new_empty(pairs_length(taps, count))
    _count_pairs.launch(taps * spans, sources, pairs, count, spans, taps, SPAN)
    _move_pairs.launch(taps * spans, sources, table.order, pairs, count, spans, taps, SPAN)
    return [pairs]


@kernel
def _count_pairs(
    sources: tl.tensor, pairs: tl.tensor, count: tl.int64, spans: tl.int32, taps: tl.int32,
    SPAN: tl.constexpr,
) -> None:  # fmt: skip
    ends = pairs + 2 * taps * count
    tap, column = tl.program_id(0) // spans, tl.program_id(0) % spans * SPAN + tl.arange(0, SPAN)
    rows = tl.load(sources + tap * count + column, column < count, -1)
    tl.store(ends + tl.num_programs(0) + tl.program_id(0), tl.sum((rows >= 0).to(tl.int32)))


@kernel
def _move_pairs(
    sources: tl.tensor, order: tl.tensor, pairs: tl.tensor, count: tl.int64, spans: tl.int32,
    taps: tl.int32, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    ends = pairs + 2 * taps * count
    tap, column = tl.program_id(0) // spans, tl.program_id(0) % spans * SPAN + tl.arange(0, SPAN)
    rows = tl.load(sources + tap * count + column, column < count, -1)
    end = 0
    for first in range(tap * spans, tl.program_id(0) + 1, SPAN):
        span = first + tl.arange(0, SPAN)
        end += tl.sum(tl.load(ends + taps * spans + span, span <= tl.program_id(0), 0))
    tl.store(ends + tl.program_id(0), end)
    place = end - tl.cumsum((rows >= 0).to(tl.int32), reverse=True)
    outputs = tl.load(order + column, rows >= 0).to(tl.int32)
    tl.store(pairs + tap * count + place, outputs, rows >= 0)
    tl.store(pairs + (taps + tap) * count + place, rows, rows >= 0)
