"""Where each part of a LAS file lies, checked against the file's size.

laspy believes every count and offset, and parses records into objects that it does not always
write back unchanged. This view of the raw bytes guards the first and avoids the second.
"""

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

from pointcarlo.io._errors import FormatError
from pointcarlo.io._limits import check_claim

# Name: (byte offset, struct code) in the public header block.
_HEADER_FIELDS = {
    "major_version": (24, "<B"),
    "minor_version": (25, "<B"),
    "header_size": (94, "<H"),
    "points_start": (96, "<I"),
    "record_count": (100, "<I"),
    "point_format": (104, "<B"),
    "point_size": (105, "<H"),
    "legacy_point_count": (107, "<I"),
    "waveform_start": (227, "<Q"),
    "extended_start": (235, "<Q"),
    "extended_count": (243, "<I"),
    "point_count": (247, "<Q"),
}
_HEADER_SIZES = (227, 227, 227, 235, 375, 393)
_RECORD = struct.Struct("<2x16sHH32x")
_EXTENDED_RECORD = struct.Struct("<2x16sHQ32x")
MAX_RECORDS = 100_000

COMPRESSED_BIT = 0x80
LASZIP = (b"laszip encoded", 22204)
EXTRA_BYTES = (b"LASF_Spec", 4)


class RawHeader:
    """The header's bytes, with its structural fields by name."""

    def __init__(self, data: bytes | bytearray) -> None:
        self.data = bytearray(data)

    def __getitem__(self, name: str) -> int:
        offset, code = _HEADER_FIELDS[name]
        return struct.unpack_from(code, self.data, offset)[0]

    def __setitem__(self, name: str, value: int) -> None:
        offset, code = _HEADER_FIELDS[name]
        struct.pack_into(code, self.data, offset, value)


@dataclass(frozen=True)
class Record:
    """A variable-length record: its owner and number, and its place in the file."""

    key: tuple[bytes, int]
    start: int
    payload_start: int
    end: int

    def whole(self, file: BinaryIO) -> bytes:
        return read_range(file, self.start, self.end)

    def payload(self, file: BinaryIO) -> bytes:
        return read_range(file, self.payload_start, self.end)


@dataclass(frozen=True)
class Layout:
    header: RawHeader
    records: list[Record]
    extended_records: list[Record]
    point_count: int
    points_end: int

    @property
    def compressed(self) -> bool:
        return bool(self.header["point_format"] & COMPRESSED_BIT)

    @property
    def records_end(self) -> int:
        return self.records[-1].end if self.records else self.header["header_size"]


def read_layout(file: BinaryIO) -> Layout:
    size = file.seek(0, os.SEEK_END)
    header = _read_header(file, size)
    minor = header["minor_version"]
    records = _read_records(
        file, _RECORD, header["header_size"], header["points_start"], header["record_count"]
    )
    extended: list[Record] = []
    if minor >= 4 and header["extended_count"]:
        start, count = header["extended_start"], header["extended_count"]
        extended = _read_records(file, _EXTENDED_RECORD, start, size, count)
    elif minor == 3 and header["points_start"] <= header["waveform_start"] < size:
        extended = _read_records(file, _EXTENDED_RECORD, header["waveform_start"], size, 1)
    point_count = header["point_count" if minor >= 4 else "legacy_point_count"]
    return Layout(header, records, extended, point_count, extended[0].start if extended else size)


def new_record(key: tuple[bytes, int], payload: bytes) -> bytes:
    return _RECORD.pack(*key, len(payload)) + payload


def read_range(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_header(file: BinaryIO, size: int) -> RawHeader:
    start = read_range(file, 0, _HEADER_SIZES[0])
    if not start.startswith(b"LASF"):
        raise FormatError("it is not LAS or LAZ: it does not start with 'LASF'")
    header = RawHeader(start)
    if len(start) < _HEADER_SIZES[0] or header["points_start"] > size:
        raise FormatError("it ends inside its header; it is truncated or damaged")
    major, minor = header["major_version"], header["minor_version"]
    if major != 1 or minor >= len(_HEADER_SIZES):
        raise FormatError(f"LAS version {major}.{minor} is not known")
    if not _HEADER_SIZES[minor] <= header["header_size"] <= header["points_start"]:
        raise FormatError(f"its header has the wrong size for LAS 1.{minor}; it is damaged")
    return RawHeader(read_range(file, 0, header["header_size"]))


def _read_records(
    file: BinaryIO, shape: struct.Struct, start: int, limit: int, count: int
) -> list[Record]:
    check_claim(count, (limit - start) // shape.size, "metadata records")
    if count > MAX_RECORDS:
        raise FormatError(f"it has {count:,} metadata records, and the limit is {MAX_RECORDS:,}")
    records = []
    for _ in range(count):
        payload_start = start + shape.size
        owner, number, length = shape.unpack(
            read_range(file, start, payload_start).ljust(shape.size, b"\0")
        )
        end = payload_start + length
        if end > limit:
            raise FormatError("a metadata record is cut short; the file is truncated or damaged")
        records.append(Record((owner.partition(b"\0")[0], number), start, payload_start, end))
        start = end
    return records
