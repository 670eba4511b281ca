"""The public header block of a LAS file, as raw bytes with named fields."""

import struct
from typing import Any

import numpy as np

# Name: (byte offset, struct code).
_FIELDS = {
    "global_encoding": (6, "<H"),
    "major_version": (24, "<B"),
    "minor_version": (25, "<B"),
    "header_size": (94, "<H"),
    "points_start": (96, "<I"),
    "record_count": (100, "<I"),
    "point_format": (104, "<B"),
    "point_size": (105, "<H"),
    "legacy_point_count": (107, "<I"),
    "legacy_return_counts": (111, "<5I"),
    "scales": (131, "<3d"),
    "offsets": (155, "<3d"),
    "extremes": (179, "<6d"),
    "waveform_start": (227, "<Q"),
    "extended_start": (235, "<Q"),
    "extended_count": (243, "<I"),
    "point_count": (247, "<Q"),
    "return_counts": (255, "<15Q"),
}
# By minor version.
HEADER_SIZES = (227, 227, 227, 235, 375, 393)
COMPRESSED_BIT = 0x80
FORMAT_BITS = 0x3F
WAVEFORM_FORMATS = (4, 5, 9, 10)
# Of the global encoding.
WKT_BIT = 0x10
TIME_OFFSET_BIT = 0x40


class RawHeader:
    def __init__(self, data: bytes | bytearray) -> None:
        self.data = bytearray(data)

    def __getitem__(self, name: str) -> Any:
        offset, code = _FIELDS[name]
        values = struct.unpack_from(code, self.data, offset)
        return np.array(values) if values[1:] else values[0]

    def __setitem__(self, name: str, value: Any) -> None:
        offset, code = _FIELDS[name]
        struct.pack_into(code, self.data, offset, *np.ravel(value).tolist())

    @property
    def bounds(self) -> np.ndarray:
        """[2, 3]: the lowest and the highest corner."""
        return self["extremes"].reshape(3, 2).T[::-1]

    def encloses(self, points: np.ndarray) -> bool:
        (lower, upper), step = self.bounds, np.abs(self["scales"])
        inside = (points >= lower - step) & (points <= upper + step)
        return bool(np.isfinite(self.bounds).all() and inside.all())
