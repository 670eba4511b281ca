"""Copies a LAS file with other points, and reads the copy back to check it."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.las.codec_pool import are_worthwhile
from pointcarlo.io.formats.las.compression import has_threads
from pointcarlo.io.formats.las.header import COMPRESSED_BIT, RawHeader
from pointcarlo.io.formats.las.layout import EXTRA_BYTES, LASZIP, Vlr, new_record, read_range
from pointcarlo.io.formats.las.packing import DIFFERENT, compress_in_processes, reading_back
from pointcarlo.io.formats.las.source import CHUNK_BYTES, LasSource
from pointcarlo.io.formats.las.unpacked import find

# These records hold positions in the compressed data, which a new compression makes wrong.
COPC_OWNER = b"copc"
_SPATIAL_INDEX = (b"LAStools", 30)
# QGIS appends the counts of the classes to a COPC file, and never computes them again.
_QGIS_OWNER = b"qgis"
_BYTES_WORTH_A_THREAD = 1 << 20


class PointStream(NamedTuple):
    """The points of a copy."""

    blocks: Iterator[np.ndarray]
    """Each is uint8 [n, size]. They come in the source's order."""
    point_format: int
    size: int
    descriptors: bytes | None = None
    """These describe all extra fields. It is None if the source's descriptors still hold."""

    def scheme(self, variable_chunks: bool = False) -> lazrs.LazVlr:
        extra_bytes = self.size - laspy.PointFormat(self.point_format).size
        return lazrs.LazVlr.new_for_compression(self.point_format, extra_bytes, variable_chunks)

    def outdates(self, record: Vlr) -> bool:
        return (
            record.key[0] in (COPC_OWNER, _QGIS_OWNER)
            or record.key in (LASZIP, _SPATIAL_INDEX)
            or (record.key == EXTRA_BYTES and self.descriptors is not None)
        )

    def new_records(self, scheme: lazrs.LazVlr | None) -> list[bytes]:
        payloads = {EXTRA_BYTES: self.descriptors, LASZIP: scheme and scheme.record_data()}
        return [new_record(key, payload) for key, payload in payloads.items() if payload]


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.view(np.uint8).reshape(len(array), array.itemsize)


def own_points(source: LasSource) -> PointStream:
    blocks = (as_bytes(chunk.array) for chunk in source.chunks())
    return PointStream(blocks, source.point_format.id, source.point_format.size)


def write_copy(source: LasSource, path: Path, points: PointStream, compress: bool) -> list[str]:
    layout, scheme = source.layout, points.scheme() if compress else None
    records = [r.whole(source.file) for r in layout.records if not points.outdates(r)]
    records += points.new_records(scheme)
    padding = read_range(source.file, layout.records_end, layout.header["points_start"])
    header = RawHeader(layout.header.data)
    header["record_count"] = len(records)
    header["point_format"] = points.point_format | (COMPRESSED_BIT if compress else 0)
    header["point_size"] = points.size
    shared = decoded.shared if (decoded := find(source.file)) else None

    with path.open("wb") as output:
        header["points_start"] = output.write(b"".join([header.data, *records, padding]))
        check: Callable[[Path], None]
        if scheme is None:
            check = partial(verify, expected=checksum(points.blocks, output.write))
        elif shared or are_worthwhile(layout.point_count, scheme.chunk_size() * points.size):
            check = compress_in_processes(points.blocks, scheme, output, shared).verify
        else:
            with compressing(output, scheme) as compressor:
                check = partial(verify, expected=checksum(points.blocks, compressor.compress_many))
        extended = [record for record in layout.extended_records if not points.outdates(record)]
        end = output.seek(0, 2)
        if header["minor_version"] >= 4:
            header["extended_count"] = len(extended)
            header["extended_start"] = end if extended else 0
        for record in extended:
            if record.start == layout.header["waveform_start"] or header["minor_version"] == 3:
                header["waveform_start"] = output.tell()
            copy_record(source, record, output)
        output.seek(0)
        output.write(header.data)
    check(path)
    if any(record.key[0] == COPC_OWNER for record in layout.records):
        return [
            "the input is COPC, but the output loses that index because its name does not end in "
            ".copc.laz"
        ]
    return []


@contextmanager
def compressing(output: BinaryIO, scheme: lazrs.LazVlr) -> Iterator[Any]:
    kind = lazrs.ParLasZipCompressor if has_threads() else lazrs.LasZipCompressor
    with revealing_write_errors(output):
        compressor = kind(output, scheme)
        compressor.reserve_offset_to_chunk_table()
        yield compressor
        compressor.done()


@contextmanager
def revealing_write_errors(output: BinaryIO) -> Iterator[None]:
    """lazrs hides why a write failed. A write of our own then raises the real error."""
    try:
        yield
    except (lazrs.LazrsError, OSError):
        output.seek(0, 2)
        output.write(bytes(1 << 20))
        raise


def copy_record(source: LasSource, record: Vlr, output: BinaryIO) -> None:
    for start in range(record.start, record.end, CHUNK_BYTES):
        output.write(read_range(source.file, start, min(start + CHUNK_BYTES, record.end)))


def checksum(blocks: Iterable[np.ndarray], write: Callable[[Any], object] | None = None) -> int:
    """Sums the blocks on a thread of its own, so that the codec's threads need not wait."""
    running: Callable[[], int] = partial(zlib.crc32, b"")
    with ThreadPoolExecutor(1) as pool:
        for block in blocks:
            data = block.ravel().data
            running = partial(zlib.crc32, data, running())
            if len(data) >= _BYTES_WORTH_A_THREAD:
                running = pool.submit(running).result
            if write:
                write(data)
        return running()


def verify(path: Path, expected: int) -> None:
    with reading_back(path) as written:
        found = checksum(own_points(written).blocks)
    if found != expected:
        raise FormatError(DIFFERENT)
