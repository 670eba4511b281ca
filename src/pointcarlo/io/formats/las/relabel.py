"""A copy of a LAS file in which the labels differ and no other byte of any point does."""

import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np

from pointcarlo.io._atomic import BeforeRename, replacing
from pointcarlo.io._errors import FileError, FormatError, blaming
from pointcarlo.io._fields import AXES, OutputField, common_name, common_names
from pointcarlo.io.formats.las.compression import has_threads
from pointcarlo.io.formats.las.dimensions import RESERVED_NAMES, holds
from pointcarlo.io.formats.las.extra_bytes import MAX_NAME_BYTES, ExtraField, with_descriptor
from pointcarlo.io.formats.las.header import COMPRESSED_BIT, RawHeader
from pointcarlo.io.formats.las.layout import (
    EXTRA_BYTES,
    LASZIP,
    new_record,
    read_range,
)
from pointcarlo.io.formats.las.source import CHUNK_BYTES, LasSource, open_las

# These records hold positions in the compressed data, which a new compression makes wrong.
_COPC_OWNER = b"copc"
_SPATIAL_INDEX = (b"LAStools", 30)
_WAVEFORM_FORMATS = (4, 5, 9, 10)


def check(path: Path | None, columns: Sequence[OutputField], compress: bool) -> list[str]:
    """Refuse what this file or, for None, a new one cannot hold. Lists the fields that exist."""
    if path is None:
        for column in columns:
            _existing_dimension(laspy.PointFormat(6), {}, column)
        return []
    with open_las(path) as source:
        names = [
            _existing_dimension(source.point_format, source.extra_fields, column)
            for column in columns
        ]
        _descriptors(source, [c for c, name in zip(columns, names, strict=True) if name is None])
        if compress and source.point_format.id in _WAVEFORM_FORMATS:
            _rehearse_compression(source)
    return [name for name in names if name]


def relabel(
    path: Path,
    destination: Path,
    columns: Sequence[OutputField],
    before_rename: BeforeRename,
) -> list[str]:
    with blaming(path, "it is damaged, or is not LAS"), open_las(path) as source:
        for column in columns:
            column.check_count(source.layout.point_count)
        names = [
            _existing_dimension(source.point_format, source.extra_fields, column)
            for column in columns
        ]
        replaced = {name: c for c, name in zip(columns, names, strict=True) if name}
        added = [column for column, name in zip(columns, names, strict=True) if name is None]
        descriptors = _descriptors(source, added)
        added_bytes = sum(column.dtype.itemsize for column in added)
        points = _changed_points(source, replaced, added)

        compress = destination.suffix.lower() == ".laz"
        with (
            blaming(destination, "it cannot be written"),
            replacing(destination, before_rename) as temporary,
        ):
            with temporary.open("wb") as output:
                checksum = _copy(source, output, points, descriptors, added_bytes, compress)
            _verify(temporary, checksum)
        if any(record.key[0] == _COPC_OWNER for record in source.layout.records):
            return ["the input is COPC; the output is a plain file without the COPC index"]
    return []


def _descriptors(source: LasSource, added: Sequence[OutputField]) -> bytes | None:
    descriptors = source.descriptors
    for column in added:
        descriptors = with_descriptor(descriptors, column.name, column.dtype)
    return descriptors if added else None


def _rehearse_compression(source: LasSource) -> None:
    """The compressor alters some waveform fields, and only a trial tells whether these."""
    points = (chunk.array.view(np.uint8) for chunk in source.chunks())
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.laz")
        with trial.open("wb") as output:
            checksum = _copy(source, output, points, None, 0, compress=True)
        try:
            _verify(trial, checksum)
        except FormatError:
            raise FormatError("compression would alter its waveform fields; write .las") from None


def _existing_dimension(
    shape: laspy.PointFormat, extra: dict[str, ExtraField], column: OutputField
) -> str | None:
    field = column.name
    names = list(shape.dimension_names)[3:]
    by_name = dict(zip(common_names([*AXES, *names])[3:], names, strict=True))
    by_name |= {name: name for name in names}
    name = by_name.get(field) or by_name.get(common_name(field))
    if name is None:
        if len(field.encode()) > MAX_NAME_BYTES or field in RESERVED_NAMES:
            raise FormatError(
                f"a LAS field cannot be named {field!r}; "
                f"choose another name of at most {MAX_NAME_BYTES} bytes"
            )
        return None
    dimension = shape.dimension_by_name(name)
    if (name in extra and extra[name].is_scaled) or dimension.num_elements > 1:
        raise FormatError(
            f"its field {name!r} is scaled or has several values; choose another field"
        )
    if column.codes is None and (dimension.dtype is None or dimension.dtype.kind != "f"):
        raise FormatError(f"its field {name!r} holds whole numbers; choose a new field")
    for code in () if column.codes is None else column.codes:
        if not holds(dimension, np.array([code])):
            raise FormatError(
                f"field {name!r} of LAS point format {shape.id} holds {dimension.min} to "
                f"{dimension.max}, not class {code}; put the labels in a new field"
            )
        if name in extra and extra[name].no_data == code:
            raise FormatError(f"in its field {name!r}, {code} means no data; choose another field")
    return name


def _changed_points(
    source: LasSource, replaced: dict[str, OutputField], added: Sequence[OutputField]
) -> Iterator[np.ndarray]:
    start = 0
    for chunk in source.chunks():
        rows = slice(start, start + len(chunk))
        for name, column in replaced.items():
            # By its raw name: laspy would resolve some extra names to a standard field.
            fields = chunk.array if name in chunk.array.dtype.names else chunk
            values = np.array(fields[name])
            column.copy_into(values, rows)
            fields[name] = values
        parts = [chunk.array]
        for column in added:
            parts.append(np.full(len(chunk), column.missing, column.dtype))
            column.copy_into(parts[-1], rows)
        blocks = [part.view(np.uint8).reshape(len(chunk), -1) for part in parts]
        yield (np.hstack(blocks) if added else blocks[0]).ravel()
        start = rows.stop


def _copy(
    source: LasSource,
    output: BinaryIO,
    points: Iterator[np.ndarray],
    descriptors: bytes | None,
    added_bytes: int,
    compress: bool,
) -> int:
    """Write the whole file and return a checksum of its points."""
    layout, shape = source.layout, source.point_format
    stale = [LASZIP] if descriptors is None else [LASZIP, EXTRA_BYTES]
    records = [
        record.whole(source.file)
        for record in layout.records
        if record.key not in stale and record.key[0] != _COPC_OWNER
    ]
    if descriptors is not None:
        records.append(new_record(EXTRA_BYTES, descriptors))
    if compress:
        scheme = lazrs.LazVlr.new_for_compression(shape.id, shape.num_extra_bytes + added_bytes)
        records.append(new_record(LASZIP, scheme.record_data()))
    padding = read_range(source.file, layout.records_end, layout.header["points_start"])

    header = RawHeader(layout.header.data)
    header["record_count"] = len(records)
    header["point_format"] = shape.id | (COMPRESSED_BIT if compress else 0)
    header["point_size"] += added_bytes
    header["points_start"] = output.write(b"".join([header.data, *records, padding]))

    with _compressing(output, scheme) if compress else nullcontext(output.write) as write:
        checksum = _checksum(points, write)

    _copy_extended_records(source, output, header, stale)
    output.seek(0)
    output.write(header.data)
    return checksum


@contextmanager
def _compressing(output: BinaryIO, scheme: lazrs.LazVlr) -> Iterator[Callable[[Any], object]]:
    try:
        compressor = (lazrs.ParLasZipCompressor if has_threads() else lazrs.LasZipCompressor)(
            output, scheme
        )
        yield compressor.compress_many
        compressor.done()
    except lazrs.LazrsError:
        output.write(bytes(1 << 20))  # lazrs hides why a write failed, and this one tells
        raise


def _copy_extended_records(
    source: LasSource, output: BinaryIO, header: RawHeader, stale: list
) -> None:
    kept = [
        record
        for record in source.layout.extended_records
        if record.key[0] != _COPC_OWNER and record.key not in (_SPATIAL_INDEX, *stale)
    ]
    end = output.seek(0, 2)
    if header["minor_version"] >= 4:
        header["extended_count"], header["extended_start"] = len(kept), end if kept else 0
    for record in kept:
        if record.start == source.layout.header["waveform_start"]:
            header["waveform_start"] = output.tell()
        for start in range(record.start, record.end, CHUNK_BYTES):
            output.write(read_range(source.file, start, min(start + CHUNK_BYTES, record.end)))


def _checksum(blocks: Iterator[np.ndarray], write: Callable[[Any], object] | None = None) -> int:
    """Summed on a thread of its own, or the coder's many threads would wait for it."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(zlib.crc32, b"")
        for block in blocks:
            running = pool.submit(zlib.crc32, block.data, running.result())
            if write:
                write(block.data)
        return running.result()


def _verify(path: Path, expected: int) -> None:
    try:
        with open_las(path) as written:
            checksum = _checksum(chunk.array.view(np.uint8) for chunk in written.chunks())
    except (FileError, FormatError) as error:
        raise FormatError("the written file does not read back, so it was discarded") from error
    if checksum != expected:
        raise FormatError(
            "its points read back differently, so it was discarded; write .las instead"
        )
