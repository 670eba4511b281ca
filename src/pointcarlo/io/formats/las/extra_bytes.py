"""The descriptors that name the bytes after a point's standard fields."""

import struct
from collections.abc import Iterable

import laspy
import numpy as np
from laspy.vlrs.known import ExtraBytesVlr

from pointcarlo.io._errors import FormatError
from pointcarlo.io._fields import unused_name

MAX_NAME_BYTES = 31
_DESCRIPTOR = struct.Struct("<2xBB32s156x")
_WITH_TEXT = struct.Struct("<4s32s124s32x")
MAX_EXTRA_FIELDS = 65535 // _DESCRIPTOR.size
_TYPE_CODES = {"uint8": 1, "int32": 6, "int64": 8, "float32": 9}
# A descriptor of untyped bytes keeps their count where others keep flags, and readers take
# 8 and above for "scaled".
_LONGEST_UNTYPED_RUN = 7


def describe_point(
    number: int, size: int, records: Iterable[bytes]
) -> tuple[laspy.PointFormat, bytes]:
    """The point format, and one run of descriptors that covers every extra byte of it.

    Some programs write a record for each field they add, of which laspy reads only the first,
    and others declare nothing.
    """
    point_format = laspy.PointFormat(number)
    if size < point_format.size:
        raise FormatError(f"its points are too short for LAS point format {number}; it is damaged")
    descriptors = b""
    for payload in records:
        declared = _parse(payload)
        repeated = {d.name for d in declared} & set(point_format.extra_dimension_names)
        if not repeated and point_format.size + sum(d.type.itemsize for d in declared) <= size:
            descriptors += payload
            _extend(point_format, declared)
    if size - point_format.size > MAX_EXTRA_FIELDS * _LONGEST_UNTYPED_RUN:
        raise FormatError(f"its points claim to be {size:,} bytes long; it is damaged")
    while run := min(size - point_format.size, _LONGEST_UNTYPED_RUN):
        name = unused_name("ExtraBytes", point_format.dimension_names)
        descriptors += _DESCRIPTOR.pack(0, run, name.encode())
        _extend(point_format, _parse(descriptors[-_DESCRIPTOR.size :]))
    return point_format, descriptors


def with_descriptor(descriptors: bytes, name: str, dtype: np.dtype) -> bytes:
    if len(descriptors) >= MAX_EXTRA_FIELDS * _DESCRIPTOR.size:
        raise FormatError("it has no room for another extra field; choose one that it has")
    return descriptors + _DESCRIPTOR.pack(_TYPE_CODES[dtype.name], 0, name.encode())


def _parse(payload: bytes) -> list[laspy.ExtraBytesParams]:
    # laspy takes only UTF-8 for names and descriptions, and older programs write Latin-1.
    plain = b"".join(
        _WITH_TEXT.pack(start, name.decode(errors="ignore").encode(), numbers)
        for start, name, numbers in _WITH_TEXT.iter_unpack(payload)
    )
    record = ExtraBytesVlr()
    record.parse_record_data(plain)
    return record.type_of_extra_dims()


def _extend(point_format: laspy.PointFormat, declared: list[laspy.ExtraBytesParams]) -> None:
    for dimension in declared:
        taken = [*point_format.dimension_names, *point_format.dtype().names, "x", "y", "z", ""]
        dimension.name = unused_name(dimension.name, taken)
        point_format.add_extra_dimension(dimension)
