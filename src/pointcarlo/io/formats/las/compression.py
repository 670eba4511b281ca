"""Checks on the structure of LAZ data.

The decoder allocates whatever sizes it finds and ends the process when that fails, so they are
compared with the file's size before it starts.
"""

import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import lazrs

from pointcarlo.io._errors import FormatError
from pointcarlo.io._limits import check_claim
from pointcarlo.io.formats.las.layout import LASZIP, Layout, read_range

_UNCHUNKED = 1
_ITEMS_START = 34
# Item type: its compressed layers. Extra bytes, type 14, have one for each byte.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}
_LARGEST_PARALLEL_CHUNK = 1 << 28
_DAMAGED = "its compressed data is truncated or damaged"


def choose_decoder(
    file: BinaryIO, layout: Layout, expected: lazrs.LazVlr
) -> Callable[[BinaryIO, lazrs.DecompressionSelection], Any]:
    """A maker of decoders for this file: parallel, unless its chunks are too large for that."""
    record = next((record for record in layout.records if record.key == LASZIP), None)
    if record is None:
        raise FormatError("its points are compressed, but the record that says how is missing")
    payload = record.payload(file)
    scheme = lazrs.LazVlr(payload)
    items = _items(payload)
    if items != _items(expected.record_data()):
        raise FormatError("its compression record does not match its point format; it is damaged")
    if payload[0] == _UNCHUNKED and not any(kind in _LAYERS for kind, _ in items):
        return lambda stream, layers: lazrs.LasZipDecompressor(stream, payload, layers)

    chunks = _chunk_table(file, layout, scheme)
    layers = sum(size if kind == 14 else _LAYERS.get(kind, 0) for kind, size in items)
    if layers:
        stored = _count_layered_points(file, layout, chunks, layers)
        check_claim(layout.point_count, stored)
        unclaimed = stored > layout.point_count
    else:
        check_claim(layout.point_count, sum(points for points, _ in chunks))
        unclaimed = sum(points for points, _ in chunks[:-1]) > layout.point_count
    if unclaimed:
        raise FormatError(f"it holds more than the {layout.point_count:,} points its header claims")
    largest = max((points for points, _ in chunks), default=0)
    if largest * scheme.item_size() > _LARGEST_PARALLEL_CHUNK:
        return lambda stream, layers: lazrs.LasZipDecompressor(stream, payload, layers)
    return lambda stream, layers: lazrs.ParLasZipDecompressor(stream, payload, layers)


def _items(payload: bytes) -> list[tuple[int, int]]:
    return list(struct.iter_unpack("<HH2x", payload[_ITEMS_START:]))


def _chunk_table(file: BinaryIO, layout: Layout, scheme: lazrs.LazVlr) -> list[tuple[int, int]]:
    """The points and bytes of each chunk."""
    start = layout.header["points_start"]
    if start + 16 > layout.points_end:
        raise FormatError(_DAMAGED)
    (table_start,) = struct.unpack("<q", read_range(file, start, start + 8))
    if table_start == -1:  # a writer that could not seek put the position last
        file.seek(-8, 2)
        (table_start,) = struct.unpack("<q", file.read(8))
    if not start + 8 <= table_start <= layout.points_end - 8:
        raise FormatError(_DAMAGED)
    room = table_start - start - 8
    (count,) = struct.unpack("<4xI", read_range(file, table_start, table_start + 8))
    check_claim(count, room // scheme.item_size() + 1, "compressed chunks")
    file.seek(start)
    chunks = lazrs.read_chunk_table(file, scheme)
    if sum(size for _, size in chunks) > room:
        raise FormatError(_DAMAGED)
    return chunks


def _count_layered_points(
    file: BinaryIO, layout: Layout, chunks: list[tuple[int, int]], layers: int
) -> int:
    """A chunk opens with one plain point, its point count and the size of each layer."""
    opening = struct.Struct(f"<{layout.header['point_size']}xI{layers}I")
    start, total = layout.header["points_start"] + 8, 0
    for most, size in chunks:
        if size >= opening.size:
            points, *sizes = opening.unpack(read_range(file, start, start + opening.size))
            if opening.size + sum(sizes) > size or points > most:
                raise FormatError(_DAMAGED)
            total += points
        start += size
    return total
