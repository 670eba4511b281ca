"""Reads and writes COPC's two records: the root's cube, and each node's place in the file."""

import struct
from typing import BinaryIO, NamedTuple

import lazrs
import numpy as np

from pointcarlo.io.formats.las.copc.octree import NodeKey
from pointcarlo.io.formats.las.copying import COPC_OWNER
from pointcarlo.io.formats.las.layout import LASZIP, read_range
from pointcarlo.io.formats.las.source import LasSource

INFO, HIERARCHY = (COPC_OWNER, 1), (COPC_OWNER, 1000)
INFO_LAYOUT = struct.Struct("<5d2Q2d88x")
_ENTRY = struct.Struct("<4iQ2i")
_IS_PAGE = -1


class Info(NamedTuple):
    x: float
    y: float
    z: float
    half_side: float
    spacing: float
    page_start: int = 0
    page_size: int = 0
    first_time: float = 0.0
    last_time: float = 0.0


# This holds the number of points in each node, in the order of the file.
Counts = dict[NodeKey, int]


def read_index(source: LasSource) -> tuple[Info, Counts] | None:
    """Returns None unless the file is COPC and its index agrees with its chunks.

    Programs that know nothing of COPC copy the records beside points that they have moved.
    """
    payloads, schemes = source.payloads(INFO), source.payloads(LASZIP)
    is_fit = source.layout.compressed and source.point_format.id >= 6
    if not (is_fit and payloads and len(payloads[0]) == INFO_LAYOUT.size):
        return None
    info = Info(*INFO_LAYOUT.unpack(payloads[0]))
    size = unread = source.file.seek(0, 2)
    pages, nodes = [(info.page_start, info.page_size)], {}
    while pages:
        start, length = pages.pop()
        unread -= length  # This ends a loop of pages that refer to each other.
        if min(length, unread, size - start - length) < 0 or length % _ENTRY.size:
            return None
        page = read_range(source.file, start, start + length)
        for level, x, y, z, place, node_size, count in _ENTRY.iter_unpack(page):
            if count == _IS_PAGE:
                pages.append((place, node_size))
            else:
                nodes[level, x, y, z] = place, node_size, count
    entries = sorted(nodes.items(), key=lambda item: item[1])
    chunks = _chunks(source.file, source.layout.header["points_start"], lazrs.LazVlr(schemes[0]))
    if [entry for _, entry in entries if entry[2]] != chunks or not np.isfinite(info).all():
        return None
    return info, {key: count for key, (_, _, count) in entries}


def hierarchy_page(file: BinaryIO, start: int, scheme: lazrs.LazVlr, counts: Counts) -> bytes:
    """Returns one page for all nodes, whose chunks have been written to `file` from `start` on."""
    chunks = iter(_chunks(file, start, scheme))
    entries = ((*key, *(next(chunks) if count else (0, 0, 0))) for key, count in counts.items())
    return b"".join(_ENTRY.pack(*entry) for entry in sorted(entries))


def _chunks(file: BinaryIO, start: int, scheme: lazrs.LazVlr) -> list[tuple[int, int, int]]:
    """Returns the start, the size in bytes and the point count of each chunk that has points."""
    file.seek(start)
    chunks, start = [], start + 8
    for count, size in lazrs.read_chunk_table(file, scheme):
        chunks += [(start, size, count)] if count else []
        start += size
    return chunks
