"""Reads the Point Cloud Library's PCD: text, binary or compressed, organised or not."""

import struct
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pointcarlo.io.errors import FormatError, import_extra
from pointcarlo.io.fields import SKIPPED, check_axes, common_names, scan_from_columns
from pointcarlo.io.formats.rows import content_lines, header_lines, read_rows, typed_columns
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan

_LZF_BEST_RATIO = 88


def read(path: Path) -> Scan:
    pypcd4 = import_extra("pypcd4")
    with path.open("rb") as file:
        lines = content_lines(file)
        header = {words[0].upper(): words[1:] for words in header_lines(file, lines, "DATA")}
        names = header.get("FIELDS") or header.get("COLUMNS", [])
        check_axes(common_names(name for name in names if name != SKIPPED))
        metadata = _metadata(pypcd4, header, len(names))
        check_size(0, sum(metadata.count))
        owners = np.repeat(names, metadata.count).tolist()
        dtype = metadata.build_dtype()
        room = path.stat().st_size - file.tell()
        if metadata.data == "ascii":
            check_claim(metadata.points, (room + 1) // (2 * len(owners)))
            check_size(metadata.points)
            table = read_rows(lines, len(owners), metadata.points)
            if surplus := next(lines, None):
                raise FormatError(
                    f"line {surplus[0]} comes after the points that its header declares"
                )
            values = [
                typed_columns(table[:, [index]], np.dtype([(name, dtype[index])]))[name]
                for index, name in enumerate(owners)
            ]
        else:
            _check_binary_size(file, metadata, dtype.itemsize, room)
            values = _binary_columns(pypcd4, metadata, file.read())

    grouped: dict[str, list[np.ndarray]] = {}
    for name, column in zip(owners, values, strict=True):
        grouped.setdefault(name, []).append(column)
    grouped.pop(SKIPPED, None)
    return scan_from_columns(
        {name: np.stack(parts, 1) if parts[1:] else parts[0] for name, parts in grouped.items()}
    )


def _binary_columns(pypcd4: Any, metadata: Any, data: bytes) -> list[np.ndarray]:
    """Decodes the points into one array for each value.

    Compressed data is stored field by field, with a point's values of one field together. pypcd4
    mixes those up, so it is told that each value is a field, and they are put in order here.
    """
    plain = pypcd4.MetaData(
        fields=[f"field{index}" for index in range(sum(metadata.count))],
        size=np.repeat(metadata.size, metadata.count).tolist(),
        type=np.repeat(metadata.type, metadata.count).tolist(),
        count=[1] * sum(metadata.count),
        points=metadata.points,
        width=metadata.points,
        data=metadata.data,
    )
    records = pypcd4.PointCloud.from_fileobj(
        BytesIO(plain.compose_header().encode() + data)
    ).pc_data
    columns = (records[name] for name in records.dtype.names)
    if metadata.data == "binary":
        return list(columns)
    fields = (np.concatenate(list(islice(columns, n))).reshape(-1, n) for n in metadata.count)
    return [column for field in fields for column in field.T]


def _metadata(pypcd4: Any, header: dict[str, list[str]], field_count: int) -> Any:
    """Returns the header as version 0.7 with plain field names, which is all that pypcd4 takes."""
    per_field = {
        key.lower(): header.get(key, [default] * field_count)
        for key, default in (("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1"))
    }
    for key, entries in per_field.items():
        if len(entries) != field_count:
            raise FormatError(
                f"its header has {field_count} fields but {len(entries)} in {key.upper()}"
            )
    try:
        counts = {
            key: int(header[key][0]) for key in ("WIDTH", "HEIGHT", "POINTS") if key in header
        }
        grid = counts["WIDTH"] * counts.get("HEIGHT", 1) if "WIDTH" in counts else counts["POINTS"]
        metadata = pypcd4.MetaData(
            fields=[f"field{index}" for index in range(field_count)],
            points=counts.get("POINTS", grid),
            width=grid,
            data=header["DATA"][0].lower(),
            **per_field,
        )
    except (ValueError, LookupError):
        raise FormatError(
            "a type, size, count or encoding in its header is not valid PCD"
        ) from None
    if metadata.points != grid:
        raise FormatError(f"its header claims {metadata.points:,} points in a grid of {grid:,}")
    return metadata


def _check_binary_size(file: BinaryIO, metadata: Any, point_bytes: int, room: int) -> None:
    start = file.tell()
    surplus = f"it holds more than the {metadata.points:,} points its header claims"
    if metadata.data == "binary" or not metadata.points:
        file.seek(min(max(metadata.points * point_bytes, 0), room), 1)
        if len(file.read(1 << 16).rstrip(b"\0\r\n")) > point_bytes // 2:  # PCL pads with zeros.
            raise FormatError(surplus)
    else:
        sizes = file.read(8)
        packed, unpacked = struct.unpack("<II", sizes.ljust(8, b"\xff"))
        check_claim(packed, room - 8, "bytes of compressed data")
        room = min(unpacked, packed * _LZF_BEST_RATIO)
        if unpacked > metadata.points * point_bytes:
            raise FormatError(surplus)
    file.seek(start)
    check_claim(metadata.points, room // point_bytes)
    check_size(metadata.points)
