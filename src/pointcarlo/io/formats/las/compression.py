"""Chooses a LAZ decoder, and checks the structure of the compressed data.

The decoder allocates whatever sizes it finds, and ends the process if that fails. So those sizes
are compared with the file's size before it starts.
"""

import multiprocessing
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import lazrs

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.las.codec import Chunk
from pointcarlo.io.formats.las.layout import LASZIP, LasLayout, read_range
from pointcarlo.io.limits import check_claim

_UNCHUNKED = 1
_LARGEST_CHUNK = 2**32 - 2
_ITEMS_START = 34
_NEWEST_ITEM_VERSION = 3
# Each type of item has this many compressed layers. Type 14, extra bytes, has one for each byte.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}
_LARGEST_PARALLEL_CHUNK = 1 << 28
_FEW_POINTS = 10_000
_DAMAGED = "its compressed data is truncated or damaged"
_FIRST_PROCESS = os.getpid()


def has_threads() -> bool:
    """Returns False after a fork, where lazrs would wait for ever on its parent's threads.

    The parent may have started them through laspy, before this module was imported. A fork server
    may have too, since it imports the user's script.
    """
    is_child = multiprocessing.parent_process() is not None
    is_forked = is_child and multiprocessing.get_start_method(allow_none=True) != "spawn"
    return os.getpid() == _FIRST_PROCESS and not is_forked


class Decoder(NamedTuple):
    scheme: bytes
    is_parallel: bool
    chunks: list[Chunk]
    """These are the chunks with points. It is empty unless each can be decompressed alone."""

    def open(self, stream: BinaryIO, layers: lazrs.DecompressionSelection, step: int) -> Any:
        """Opens a decoder for `step` points at a time. A parallel one would decode whole chunks."""
        is_parallel = self.is_parallel and step > _FEW_POINTS
        kind = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
        return kind(stream, self.scheme, layers)


def choose_decoder(file: BinaryIO, layout: LasLayout, expected: lazrs.LazVlr) -> Decoder:
    """Returns a parallel decoder, unless the file's chunks are too large for that."""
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
            f"it uses version {version} of LAZ compression, and only versions up to "
            f"{_NEWEST_ITEM_VERSION} can be read; decompress it to .las with a recent laszip"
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
    else:  # The last chunk does not say how full it is.
        counts = [points for points, size in chunks if size >= scheme.item_size()]
        least, most = sum(counts[:-1]) + bool(counts), sum(counts)
    check_claim(layout.point_count, most)
    if least > layout.point_count:
        raise FormatError(f"it holds more than the {layout.point_count:,} points its header claims")
    largest = max((points for points, _ in chunks), default=0)
    parallel = largest * scheme.item_size() <= _LARGEST_PARALLEL_CHUNK and has_threads()
    return Decoder(payload, parallel, [] if payload[0] == _UNCHUNKED else _located(layout, chunks))


def _located(layout: LasLayout, table: list[tuple[int, int]]) -> list[Chunk]:
    """Locates the chunks. A table of equal chunks overstates the points in the last one."""
    chunks, start, left = [], layout.header["points_start"] + 8, layout.point_count
    for points, size in table:
        if count := min(points, left):
            chunks.append((start, size, count))
        start, left = start + size, left - count
    return [] if left else chunks


def _items(payload: bytes) -> list[tuple[int, int, int]]:
    """Returns the type, size and version of each part of a point."""
    return list(struct.iter_unpack("<3H", payload[_ITEMS_START:]))


def _chunk_table(file: BinaryIO, layout: LasLayout, scheme: lazrs.LazVlr) -> list[tuple[int, int]]:
    """Returns the number of points and of bytes in each chunk."""
    start = layout.header["points_start"]
    if start + 16 > layout.points_end:
        raise FormatError(_DAMAGED)
    (table_start,) = struct.unpack("<q", read_range(file, start, start + 8))
    if table_start == -1:  # A writer that could not seek has put the position last.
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
    file: BinaryIO, layout: LasLayout, chunks: list[tuple[int, int]], layers: int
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
