"""Gives access to the raw bytes of a LAS header by the names of its fields."""

import struct
from typing import Any

import numpy as np

# Each field has a byte offset and a struct code.
_FIELDS = {
    "global_encoding": (6, "<H"),
    "major_version": (24, "<B"),
    "minor_version": (25, "<B"),
    "software": (58, "32s"),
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
# The minor version is the index.
HEADER_SIZES = (227, 227, 227, 235, 375, 393)
COMPRESSED_BIT = 0x80
FORMAT_BITS = 0x3F
WAVEFORM_FORMATS = (4, 5, 9, 10)
# These are bits of the global encoding.
SYNTHETIC_RETURNS_BIT = 0x08
WKT_BIT = 0x10
TIME_OFFSET_BIT = 0x40
OWN_SOFTWARE = "pointcarlo"
RETURN_FIELDS = ("return_number", "number_of_returns")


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
        """Returns the lowest and the highest corner as [2, 3]."""
        return self["extremes"].reshape(3, 2).T[::-1]

    @property
    def has_placeholder_returns(self) -> bool:
        """Returns whether our writer marked every point as 1 of 1 because it had no returns."""
        is_ours = self["software"].rstrip(b"\0") == OWN_SOFTWARE.encode()
        return is_ours and bool(self["global_encoding"] & SYNTHETIC_RETURNS_BIT)

    def encloses(self, points: np.ndarray) -> bool:
        (lower, upper), step = self.bounds, np.abs(self["scales"])
        inside = (points >= lower - step) & (points <= upper + step)
        return bool(np.isfinite(self.bounds).all() and inside.all())
