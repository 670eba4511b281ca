"""LAZ: the choice of a coder, and checks on the structure of compressed data.

The decoder allocates whatever sizes it finds and ends the process when that fails, so they are
compared with the file's size before it starts.
"""

import multiprocessing
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import lazrs

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.las.coder import Chunk
from pointcarlo.io.formats.las.layout import LASZIP, Layout, read_range
from pointcarlo.io.limits import check_claim

_UNCHUNKED = 1
_LARGEST_CHUNK = 2**32 - 2
_ITEMS_START = 34
_NEWEST_ITEM_VERSION = 3
# Item type: its compressed layers. Extra bytes, type 14, have one for each byte.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}
_LARGEST_PARALLEL_CHUNK = 1 << 28
_FEW_POINTS = 10_000
_DAMAGED = "its compressed data is truncated or damaged"
_FIRST_PROCESS = os.getpid()


def has_threads() -> bool:
    """False after a fork, which leaves lazrs waiting for ever on its parent's threads.

    The parent may have started them through laspy, before this module was imported.
    """
    is_child = multiprocessing.parent_process() is not None
    is_forked = is_child and multiprocessing.get_start_method(allow_none=True) == "fork"
    return os.getpid() == _FIRST_PROCESS and not is_forked


class Decoder(NamedTuple):
    scheme: bytes
    is_parallel: bool
    chunks: list[Chunk]
    """Those with points. There are none unless each can be decoded alone."""

    def open(self, stream: BinaryIO, layers: lazrs.DecompressionSelection, step: int) -> Any:
        """For `step` points at a time. The parallel one decodes whole chunks, however few."""
        is_parallel = self.is_parallel and step > _FEW_POINTS
        kind = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
        return kind(stream, self.scheme, layers)


def choose_decoder(file: BinaryIO, layout: Layout, expected: lazrs.LazVlr) -> Decoder:
    """It is parallel, unless the file's chunks are too large for that."""
    record = next((record for record in layout.records if record.key == LASZIP), None)
    if record is None:
        raise FormatError("its points are compressed, but the record that says how is missing")
    payload = record.payload(file)
    scheme = lazrs.LazVlr(payload)
    items = _items(payload)
    if [item[:2] for item in items] != [item[:2] for item in _items(expected.record_data())]:
        raise FormatError("its compression record does not match its point format; it is damaged")
    if (version := max(version for *_, version in items)) > _NEWEST_ITEM_VERSION:
        raise FormatError(
            f"it uses version {version} of LAZ compression, and those up to {_NEWEST_ITEM_VERSION} "
            "are read; decompress it to .las with a recent laszip"
        )
    layers = sum(size if kind == 14 else _LAYERS.get(kind, 0) for kind, size, _ in items)
    if payload[0] == _UNCHUNKED and not layers:
        # Its chunk size is unused and often 0, which lazrs takes for "see the chunk table".
        payload = payload[:12] + struct.pack("<I", _LARGEST_CHUNK) + payload[16:]
        chunks = [(_LARGEST_CHUNK, layout.points_end - layout.header["points_start"])]
    else:
        chunks = _chunk_table(file, layout, scheme)

    if layers:
        least = most = _count_layered_points(file, layout, chunks, layers)
    else:  # the last chunk does not tell how full it is
        counts = [points for points, size in chunks if size >= scheme.item_size()]
        least, most = sum(counts[:-1]) + bool(counts), sum(counts)
    check_claim(layout.point_count, most)
    if least > layout.point_count:
        raise FormatError(f"it holds more than the {layout.point_count:,} points its header claims")
    largest = max((points for points, _ in chunks), default=0)
    parallel = largest * scheme.item_size() <= _LARGEST_PARALLEL_CHUNK and has_threads()
    return Decoder(payload, parallel, [] if payload[0] == _UNCHUNKED else _located(layout, chunks))


def _located(layout: Layout, table: list[tuple[int, int]]) -> list[Chunk]:
    """A table of equal chunks tells too many points for the last."""
    chunks, start, left = [], layout.header["points_start"] + 8, layout.point_count
    for points, size in table:
        if count := min(points, left):
            chunks.append((start, size, count))
        start, left = start + size, left - count
    return [] if left else chunks


def _items(payload: bytes) -> list[tuple[int, int, int]]:
    """The type, size and version of each part of a point."""
    return list(struct.iter_unpack("<3H", payload[_ITEMS_START:]))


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
