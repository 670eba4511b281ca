"""Finds where each part of a LAS file lies, and checks that against the file's size.

laspy is not used here, because it trusts every count and offset, and does not always write a
record back unchanged. If the file shows that a value in the header is wrong, the header is
corrected, also in any copy.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import BinaryIO

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.las.header import COMPRESSED_BIT, FORMAT_BITS, HEADER_SIZES, RawHeader

Key = tuple[bytes, int]

_RECORD = struct.Struct("<2x16sHH32x")
_EXTENDED_RECORD = struct.Struct("<2x16sHQ32x")
_LENGTH_START = 20
MAX_RECORDS = 100_000
_LONGEST_SEARCH = 1 << 16

LASZIP = (b"laszip encoded", 22204)
EXTRA_BYTES = (b"LASF_Spec", 4)
_STANDARD_OWNERS = (b"LASF_Projection", b"LASF_Spec", b"laszip encoded")
_CUT_RECORD = "a metadata record is cut short; the file is truncated or damaged"


@dataclass(frozen=True)
class Vlr:
    """A variable-length record: its owner and number, and its place in the file."""

    key: Key
    start: int
    payload_start: int
    end: int

    @property
    def is_named(self) -> bool:
        owner = self.key[0]
        return len(owner) > 2 and owner.isascii() and owner.decode().isprintable()

    def whole(self, file: BinaryIO) -> bytes:
        """Returns the bytes of a record that lies before the points, with its length corrected."""
        data = bytearray(read_range(file, self.start, self.end))
        struct.pack_into("<H", data, _LENGTH_START, self.end - self.payload_start)
        return bytes(data)

    def payload(self, file: BinaryIO) -> bytes:
        return read_range(file, self.payload_start, self.end)


@dataclass(frozen=True)
class LasLayout:
    header: RawHeader
    records: list[Vlr]
    extended_records: list[Vlr]
    point_count: int
    points_end: int
    notes: list[str]

    @property
    def compressed(self) -> bool:
        return bool(self.header["point_format"] & COMPRESSED_BIT)

    @property
    def records_end(self) -> int:
        return self.records[-1].end if self.records else self.header["header_size"]


def read_layout(file: BinaryIO) -> LasLayout:
    size, notes = file.seek(0, os.SEEK_END), list[str]()
    header = _read_header(file, size, notes)
    count = _point_count(header, notes)
    plain_bytes = count * header["point_size"]
    extended = _extended_records(file, header, plain_bytes, size, notes)
    end = extended[0].start if extended else size
    if not header["point_format"] & COMPRESSED_BIT:
        _find_first_point(file, header, end - plain_bytes, notes)
    room = end - header["points_start"]
    legacy = header["legacy_point_count"]
    if legacy not in (0, count) and legacy * header["point_size"] == room:
        notes.append(
            f"its header claims both {count:,} and {legacy:,} points; the second number is the "
            "right one"
        )
        header["point_count"], count, plain_bytes = legacy, legacy, room
    records, is_cut = _records(file, header, notes)

    has_scheme = any(record.key == LASZIP for record in records)
    compressed = has_scheme and room < plain_bytes
    if header["point_format"] & COMPRESSED_BIT:
        compressed = has_scheme or room != plain_bytes
    if compressed != bool(header["point_format"] & COMPRESSED_BIT):
        header["point_format"] ^= COMPRESSED_BIT
        notes.append(
            f"its points are {'' if compressed else 'not '}compressed, although its header says "
            "otherwise"
        )
    # The chunk table confirms where compressed points start. For others, their length must do so.
    if is_cut and not compressed and room != plain_bytes:
        raise FormatError(_CUT_RECORD)
    return LasLayout(header, records, extended, count, end, notes)


def new_record(key: Key, payload: bytes, extended: bool = False) -> bytes:
    return (_EXTENDED_RECORD if extended else _RECORD).pack(*key, len(payload)) + payload


def read_range(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_header(file: BinaryIO, size: int, notes: list[str]) -> RawHeader:
    start = read_range(file, 0, HEADER_SIZES[0])
    if not start.startswith(b"LASF"):
        raise FormatError("it is not LAS or LAZ: it does not start with 'LASF'")
    header = RawHeader(start)
    if len(start) < HEADER_SIZES[0] or header["points_start"] > size:
        raise FormatError("it ends inside its header; it is truncated or damaged")
    major, minor, length = header["major_version"], header["minor_version"], header["header_size"]
    if major != 1 or minor >= len(HEADER_SIZES):
        raise FormatError(f"LAS version {major}.{minor} is not known")
    is_short = length < HEADER_SIZES[minor]
    if (is_short and length not in HEADER_SIZES) or length > header["points_start"]:
        raise FormatError(f"its header has the wrong size for LAS 1.{minor}; it is damaged")
    header = RawHeader(read_range(file, 0, length))
    is_newer = minor < 4 and header["point_format"] & FORMAT_BITS >= 6 and length == HEADER_SIZES[4]
    if is_short or is_newer:
        header["minor_version"] = HEADER_SIZES.index(length, 2)
        notes.append(f"it claims LAS 1.{minor}, but has the header of 1.{header['minor_version']}")
    return header


def _point_count(header: RawHeader, notes: list[str]) -> int:
    legacy = header["legacy_point_count"]
    if header["minor_version"] < 4:
        return legacy
    if legacy and not header["point_count"]:
        notes.append("its header gives the number of points only in the field of older versions")
        header["point_count"] = legacy
        header["return_counts"] = np.pad(header["legacy_return_counts"], (0, 10))
    return header["point_count"]


def _find_first_point(file: BinaryIO, header: RawHeader, start: int, notes: list[str]) -> None:
    """Moves the start of the points to `start`, if only that gives a first point within bounds."""

    def is_point(place: int) -> bool:
        steps = np.frombuffer(read_range(file, place, place + 12).ljust(12, b"\x7f"), "<i4")
        return header.encloses(steps * header["scales"] + header["offsets"])

    shift = start - header["points_start"]
    if not header["header_size"] <= start < 2**32 or not shift % max(header["point_size"], 1):
        return
    if np.ptp(header.bounds, axis=0).any() and is_point(start) and not is_point(start - shift):
        notes.append(f"its points start at byte {start:,}, not {start - shift:,} as it claims")
        header["points_start"] = start


def _records(file: BinaryIO, header: RawHeader, notes: list[str]) -> tuple[list[Vlr], bool]:
    """Returns the records before the points, and whether the last one runs into the points."""
    count, limit = _checked(header["record_count"]), header["points_start"]
    chain = _chain(file, _RECORD, header["header_size"], limit)
    records = list(islice(chain, count))
    uncounted = takewhile(lambda r: r.key[0] in _STANDARD_OWNERS and r.end <= limit, chain)
    records += islice(uncounted, MAX_RECORDS)
    is_cut = bool(records) and records[-1].end > limit
    if is_cut and (last := records.pop()).is_named:
        records.append(replace(last, end=limit))
        notes.append("its last metadata record is shorter than it claims")
    if len(records) != count:
        notes.append(f"its header counts {count:,} metadata records, and it has {len(records):,}")
    return records, is_cut


def _extended_records(
    file: BinaryIO, header: RawHeader, plain_bytes: int, size: int, notes: list[str]
) -> list[Vlr]:
    """Returns the records after the points. Many programs leave a stale position in the header."""
    first, minor = header["points_start"], header["minor_version"]
    if minor >= 4:
        start, count = header["extended_start"], _checked(header["extended_count"])
    else:
        start = header["waveform_start"] if minor == 3 else 0
        count = int(first <= start < size)
    if not count:
        return []

    def records_at(place: int) -> list[Vlr]:
        return list(islice(_chain(file, _EXTENDED_RECORD, place, size), count))

    records = records_at(start) if start >= first else []
    if records and (records[0].is_named or records[-1].end == size):
        if records[-1].end > size or (len(records) < count and records[-1].end < size):
            raise FormatError(_CUT_RECORD)
    else:
        places = range(first + plain_bytes, first + plain_bytes + 1)
        if header["point_format"] & COMPRESSED_BIT:  # They follow the chunk table.
            table = max(int.from_bytes(read_range(file, first, first + 8), "little"), first)
            places = range(table, min(table + _LONGEST_SEARCH, size))
        found = (r for r in map(records_at, places) if r and r[0].is_named and r[-1].end == size)
        records = next(found, [])
    if len(records) != count:
        notes.append(f"its header counts {count:,} extended records, and it has {len(records):,}")
    elif records[0].start != start:
        notes.append("its extended records are not where its header says")
    return records


def _checked(count: int) -> int:
    if count > MAX_RECORDS:
        raise FormatError(f"it claims {count:,} metadata records, and the limit is {MAX_RECORDS:,}")
    return count


def _chain(file: BinaryIO, shape: struct.Struct, start: int, limit: int) -> Iterator[Vlr]:
    """Yields consecutive records that start before `limit`. The last may end after it."""
    while (payload_start := start + shape.size) <= limit:
        owner, number, length = shape.unpack(read_range(file, start, payload_start))
        key = owner.partition(b"\0")[0].rstrip(), number
        yield Vlr(key, start, payload_start, payload_start + length)
        start = payload_start + length
