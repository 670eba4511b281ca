"""Writes a copy of a LAS file as COPC."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import laspy
import lazrs
import numpy as np

from pointcarlo.io.crs import CrsParts, crs_from_text, las_wkt
from pointcarlo.io.formats.las.copc.index import (
    HIERARCHY,
    INFO,
    INFO_LAYOUT,
    Counts,
    Info,
    hierarchy_page,
    read_index,
)
from pointcarlo.io.formats.las.copc.octree import GRID, ROOT, Bucket, Node, Octree
from pointcarlo.io.formats.las.copying import PointStream, compressing, copy_record, verify
from pointcarlo.io.formats.las.crs import KEY_RECORDS, TEXT_RECORDS, WKT, read_crs, record_text
from pointcarlo.io.formats.las.header import COMPRESSED_BIT, HEADER_SIZES, WKT_BIT, RawHeader
from pointcarlo.io.formats.las.layout import Key, new_record
from pointcarlo.io.formats.las.source import LasSource

_BATCH_BYTES = 1 << 25
# These bits of the global encoding give the kind of GPS time, and mark synthetic return numbers.
_KEPT_BITS = 0b1001


def write_copc(source: LasSource, path: Path, points: PointStream) -> list[str]:
    """Writes `points`, which are in point format 6, 7 or 8, and returns notes."""
    totals = _Totals(source, points.point_format)
    blocks = map(totals.add, points.blocks)
    if index := read_index(source):
        return _write(source, path, points, index[0], _regrouped(blocks, index[1]), totals)

    with closing(Bucket(points.size, path.parent)) as bucket:
        for block in blocks:
            bucket.add(block)
        tree = Octree.around(totals.bounds, source.scales, source.offsets)
        x, y, z = tree.corner + tree.side / 2
        info = Info(x, y, z, tree.side / 2, tree.side / GRID)
        nodes = tree.nodes(bucket) if bucket.count else iter([(ROOT, np.empty(0))])
        notes = _write(source, path, points, info, nodes, totals)
    note = "COPC keeps points in an octree, so their order changes"
    if points.point_format != source.point_format.id:
        note += f", and point format {source.point_format.id} becomes {points.point_format}"
    return [note, *notes]


class _Totals:
    """Collects the bounds, times and return counts that the header and the index state."""

    def __init__(self, source: LasSource, point_format: int) -> None:
        self._source, self._shape = source, laspy.PointFormat(point_format)
        self._lowest, self._highest = np.full(4, np.nan), np.full(4, np.nan)
        self.return_counts = np.zeros(16, np.int64)

    def add(self, block: np.ndarray) -> np.ndarray:
        array = block[:, : self._shape.size].view(self._shape.dtype())[:, 0]
        chunk = laspy.PackedPointRecord(array, self._shape)
        columns = [*self._source.coordinates(chunk).T, array["gps_time"]]
        self._lowest = np.fmin(self._lowest, [np.fmin.reduce(values) for values in columns])
        self._highest = np.fmax(self._highest, [np.fmax.reduce(values) for values in columns])
        self.return_counts += np.bincount(np.asarray(chunk["return_number"]), minlength=16)
        return block

    @property
    def bounds(self) -> np.ndarray:
        return np.nan_to_num([self._lowest[:3], self._highest[:3]])

    @property
    def times(self) -> np.ndarray:
        return np.nan_to_num([self._lowest[3], self._highest[3]])


def _regrouped(blocks: Iterator[np.ndarray], counts: Counts) -> Iterator[Node]:
    block = np.empty((0, 0), np.uint8)
    for key, count in counts.items():
        parts = []
        while count:
            block = block if len(block) else next(blocks)
            parts.append(block[:count])
            block, count = block[count:], count - len(parts[-1])
        yield key, np.concatenate(parts) if parts else np.empty(0)


def _write(
    source: LasSource,
    path: Path,
    points: PointStream,
    info: Info,
    nodes: Iterator[Node],
    totals: _Totals,
) -> list[str]:
    notes: list[str] = []
    scheme = points.scheme(variable_chunks=True)
    wkt, replaced = _crs_record(source, notes)
    before, after = (
        [record for record in records if not points.outdates(record) and record.key not in replaced]
        for records in (source.layout.records, source.layout.extended_records)
    )
    records = [*points.new_records(scheme), *wkt, *(r.whole(source.file) for r in before)]
    header = _header(source, points)
    header["record_count"], header["extended_count"] = 1 + len(records), 1 + len(after)

    with path.open("wb+") as output:
        opening = [bytes(header.data), new_record(INFO, INFO_LAYOUT.pack(*info)), *records]
        header["points_start"] = output.write(b"".join(opening))
        with compressing(output, scheme) as compressor:
            counts, checksum = _compress(nodes, compressor)
        page = hierarchy_page(output, header["points_start"], scheme, counts)
        header["extended_start"] = output.seek(0, 2)
        output.write(new_record(HIERARCHY, page, extended=True))
        info = Info(*info[:5], output.tell() - len(page), len(page), *totals.times)
        for record in after:
            copy_record(source, record, output)
        header["extremes"] = totals.bounds[::-1].T
        header["return_counts"] = totals.return_counts[1:]
        output.seek(0)
        output.write(header.data + new_record(INFO, INFO_LAYOUT.pack(*info)))
    verify(path, checksum)
    return notes


def _header(source: LasSource, points: PointStream) -> RawHeader:
    old = source.layout.header
    header = RawHeader(old.data[: HEADER_SIZES[0]].ljust(HEADER_SIZES[4], b"\0"))
    encoding = old["global_encoding"] if old["minor_version"] >= 2 else 0
    header["global_encoding"] = encoding & _KEPT_BITS | WKT_BIT
    header["minor_version"], header["header_size"] = 4, HEADER_SIZES[4]
    header["point_format"], header["point_size"] = points.point_format | COMPRESSED_BIT, points.size
    header["legacy_point_count"], header["legacy_return_counts"] = 0, [0] * 5
    header["point_count"] = source.layout.point_count
    return header


def _crs_record(source: LasSource, notes: list[str]) -> tuple[list[bytes], tuple[Key, ...]]:
    """Returns a new WKT record if one is needed, and the keys of the records to drop.

    COPC allows only WKT, and the source may give all or part of its CRS in another way.
    """
    crs = read_crs(source, [])
    horizontal = CrsParts.of(crs).horizontal
    has_keys = bool(source.payloads(KEY_RECORDS[0]))
    keys: tuple[Key, ...] = KEY_RECORDS
    if has_keys and (horizontal is None or horizontal.is_engineering):
        notes.append("its GeoTIFF keys name no known projection, so COPC readers will find none")
        keys = ()
    if crs is None or crs in (crs_from_text(record_text(text)) for text in source.payloads(WKT)):
        return [], keys
    return [new_record(WKT, las_wkt(crs).encode() + b"\0")], (*keys, *TEXT_RECORDS)


def _compress(nodes: Iterator[Node], compressor: Any) -> tuple[Counts, int]:
    """Writes a chunk for each node that has points. Returns their counts and a checksum."""
    counts: Counts = {}
    batch, checksum, is_first = [], 0, True
    for key, block in nodes:
        counts[key] = len(block)
        if not len(block):
            continue
        data = block.ravel().data
        checksum = zlib.crc32(data, checksum)
        if isinstance(compressor, lazrs.LasZipCompressor):
            if not is_first:  # `done` finishes the last chunk.
                compressor.finish_current_chunk()
            compressor.compress_many(data)
            is_first = False
        else:
            batch.append(data)
        if sum(map(len, batch)) > _BATCH_BYTES:
            compressor.compress_chunks(batch)
            batch = []
    if batch:
        compressor.compress_chunks(batch)
    return counts, checksum
