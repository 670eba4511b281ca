"""A copy of a LAS file in which one field differs and no other byte of any point does."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pointcarlo.io._atomic import replacing
from pointcarlo.io._errors import FileError, Refusal, blaming
from pointcarlo.io._fields import common_name, common_names, fits
from pointcarlo.io._las.dimensions import RESERVED_NAMES, holds
from pointcarlo.io._las.extra_bytes import MAX_NAME_BYTES, with_descriptor
from pointcarlo.io._las.layout import (
    COMPRESSED_BIT,
    EXTRA_BYTES,
    LASZIP,
    RawHeader,
    new_record,
    read_range,
)
from pointcarlo.io._las.source import CHUNK_BYTES, LasSource, open_las

# These records hold positions in the compressed data, which a new compression makes wrong.
_COPC_OWNER = b"copc"
_SPATIAL_INDEX = (b"LAStools", 30)


def check(path: Path | None, field: str, codes: np.ndarray) -> None:
    """Refuse codes that `field` cannot hold, in this file or, for None, in a new one."""
    if path is None:
        _existing_dimension(laspy.PointFormat(6), field, codes)
        return
    with open_las(path) as source:
        if _existing_dimension(source.point_format, field, codes) is None:
            with_descriptor(source.descriptors, field, np.dtype(np.uint8))


def relabel(
    path: Path, destination: Path, labels: np.ndarray, labelled: np.ndarray, field: str
) -> list[str]:
    with blaming(path, "it is damaged, or is not LAS"), open_las(path) as source:
        if source.layout.point_count != len(labels):
            raise Refusal(f"it has {source.layout.point_count:,} points for {len(labels):,} labels")
        notes = list(source.notes)
        codes = np.unique(labels[labelled])
        if name := _existing_dimension(source.point_format, field, codes):
            if name != "classification":
                notes.append(f"the labels replace the values in field {name!r}")
            descriptors, added_bytes = None, 0
            points = _with_field_replaced(source, name, labels, labelled)
        else:
            values = np.where(labelled, labels.astype(np.int64), -1 if 0 in codes else 0)
            dtype = np.dtype(next(t for t in ("<u1", "<i4", "<i8") if fits(values, t)))
            descriptors, added_bytes = (
                with_descriptor(source.descriptors, field, dtype),
                dtype.itemsize,
            )
            points = _with_field_added(source, values.astype(dtype))
        if any(record.key[0] == _COPC_OWNER for record in source.layout.records):
            notes.append("the input is COPC; the output is a plain file without the COPC index")

        compress = destination.suffix.lower() == ".laz"
        with blaming(destination, "it cannot be written"), replacing(destination) as temporary:
            with temporary.open("wb") as output:
                checksum = _copy(source, output, points, descriptors, added_bytes, compress)
            _verify(temporary, checksum)
    return notes


def _existing_dimension(shape: laspy.PointFormat, field: str, codes: np.ndarray) -> str | None:
    names = list(shape.dimension_names)
    by_name = dict(zip(common_names(names), names, strict=True)) | {name: name for name in names}
    name = by_name.get(field) or by_name.get(common_name(field))
    if name is None:
        if len(field.encode()) > MAX_NAME_BYTES or field in RESERVED_NAMES:
            raise Refusal(
                f"a LAS field cannot be named {field!r}; "
                f"choose another name of at most {MAX_NAME_BYTES} bytes"
            )
        return None
    dimension = shape.dimension_by_name(name)
    if dimension.is_scaled or dimension.num_elements > 1:
        raise Refusal(f"its field {name!r} is scaled or has several values; choose another field")
    for code in codes:
        if not holds(dimension, np.array([code])):
            raise Refusal(
                f"field {name!r} of LAS point format {shape.id} holds {dimension.min} to "
                f"{dimension.max}, not class {code}; put the labels in a new field"
            )
    return name


def _with_field_replaced(
    source: LasSource, name: str, labels: np.ndarray, labelled: np.ndarray
) -> Iterator[np.ndarray]:
    start = 0
    for chunk in source.chunks():
        rows = slice(start, start + len(chunk))
        values = np.array(chunk[name])
        values[labelled[rows]] = labels[rows][labelled[rows]]
        chunk[name] = values
        yield chunk.array.view(np.uint8)
        start = rows.stop


def _with_field_added(source: LasSource, values: np.ndarray) -> Iterator[np.ndarray]:
    start = 0
    for chunk in source.chunks():
        parts = chunk.array, values[start : start + len(chunk)]
        yield np.hstack([part.view(np.uint8).reshape(len(chunk), -1) for part in parts]).ravel()
        start += len(chunk)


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

    compressor = lazrs.ParLasZipCompressor(output, scheme) if compress else None
    checksum = 0
    for block in points:
        checksum = zlib.crc32(block.data, checksum)
        if compressor is None:
            output.write(block.data)
        else:
            compressor.compress_many(block)
    if compressor is not None:
        compressor.done()

    _copy_extended_records(source, output, header)
    output.seek(0)
    output.write(header.data)
    return checksum


def _copy_extended_records(source: LasSource, output: BinaryIO, header: RawHeader) -> None:
    kept = [
        record
        for record in source.layout.extended_records
        if record.key[0] != _COPC_OWNER and record.key != _SPATIAL_INDEX
    ]
    end = output.seek(0, 2)
    if header["minor_version"] >= 4:
        header["extended_count"], header["extended_start"] = len(kept), end if kept else 0
    for record in kept:
        if record.start == source.layout.header["waveform_start"]:
            header["waveform_start"] = output.tell()
        for start in range(record.start, record.end, CHUNK_BYTES):
            output.write(read_range(source.file, start, min(start + CHUNK_BYTES, record.end)))


def _verify(path: Path, expected: int) -> None:
    checksum = 0
    try:
        with open_las(path) as written:
            for chunk in written.chunks():
                checksum = zlib.crc32(chunk.array.view(np.uint8).data, checksum)
    except (FileError, Refusal) as error:
        raise Refusal("the written file does not read back, so it was discarded") from error
    if checksum != expected:
        raise Refusal("its points read back differently, so it was discarded; write .las instead")
