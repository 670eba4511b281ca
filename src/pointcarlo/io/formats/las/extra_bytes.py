"""The descriptors that name the bytes after a point's standard fields."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

import laspy
import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import fits, unused_name
from pointcarlo.io.limits import check_size

MAX_NAME_BYTES = 31
_DESCRIPTOR = struct.Struct("<2xBB32s156x")
_VALUES = struct.Struct("<40x24s48x24s24s32x")
MAX_EXTRA_FIELDS = 65535 // _DESCRIPTOR.size
# By type code from 1. Codes 11 to 30 are the same types, with two and three values.
_TYPES = [np.dtype(f"<{t}") for t in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
_HAS_NO_DATA, _HAS_SCALE, _HAS_OFFSET = 1, 8, 16
# A descriptor of untyped bytes keeps their count where others keep flags, and laspy takes
# 8 and above for "scaled".
_LONGEST_UNTYPED_RUN = 7


@dataclass
class ExtraField:
    name: str
    dtype: np.dtype
    no_data: np.ndarray | None = None
    scales: np.ndarray | None = None
    offsets: np.ndarray | None = None

    @property
    def is_scaled(self) -> bool:
        return self.scales is not None or self.offsets is not None

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Scaled, and with NaN for no data. Integers stay integers where neither applies."""
        values = stored if self.scales is None else stored * self.scales
        values = values if self.offsets is None else values + self.offsets
        if self.no_data is not None and (missing := stored == self.no_data).any():
            return np.where(missing, np.nan, values)
        return values


def describe_point(
    number: int, size: int, records: Iterable[bytes], notes: list[str]
) -> tuple[laspy.PointFormat, dict[str, ExtraField], bytes]:
    """The point format, its extra fields, and one run of descriptors that covers all their bytes.

    Some programs write a record for each field they add, of which laspy reads only the first,
    and others declare nothing.
    """
    point_format = laspy.PointFormat(number)
    if size < point_format.size:
        raise FormatError(f"its points are too short for LAS point format {number}; it is damaged")
    fields: dict[str, ExtraField] = {}
    descriptors, is_misfit = [], False

    def add(descriptor: bytes, field: ExtraField) -> None:
        taken = [*point_format.dimension_names, *point_format.dtype().names, "x", "y", "z", ""]
        field.name = unused_name(field.name, taken)
        point_format.add_extra_dimension(laspy.ExtraBytesParams(field.name, field.dtype))
        fields[field.name] = field
        descriptors.append(descriptor)

    for payload in records:
        ends = range(_DESCRIPTOR.size, len(payload) + 1, _DESCRIPTOR.size)
        parts = [payload[end - _DESCRIPTOR.size : end] for end in ends]
        declared = [(part, field) for part in parts if (field := _parse(part))]
        # A later record may describe the same fields again, before any that it adds.
        known = [field.name for _, field in declared[: len(fields)]] == list(fields)
        new = declared[len(fields) :] if known else declared
        if any(field.name in fields for _, field in new):
            continue
        length = sum(field.dtype.itemsize for _, field in new)
        if len(declared) < len(parts) or point_format.size + length > size:
            is_misfit = True
            continue
        check_size(0, len(fields) + len(new))
        for part, field in new:
            add(part, field)
    if size - point_format.size > MAX_EXTRA_FIELDS * _LONGEST_UNTYPED_RUN:
        raise FormatError(f"its points claim to be {size:,} bytes long; it is damaged")
    if is_misfit and size > point_format.size:
        notes.append("a description of its extra bytes does not fit them, so they have no names")
    while run := min(size - point_format.size, _LONGEST_UNTYPED_RUN):
        name = unused_name("ExtraBytes", fields)
        add(_DESCRIPTOR.pack(0, run, name.encode()), ExtraField(name, _repeated(_TYPES[0], run)))
    return point_format, fields, b"".join(descriptors)


def with_descriptor(descriptors: bytes, name: str, dtype: np.dtype) -> bytes:
    if len(descriptors) >= MAX_EXTRA_FIELDS * _DESCRIPTOR.size:
        raise FormatError("it has no room for another extra field; choose one that it has")
    return descriptors + _DESCRIPTOR.pack(_TYPES.index(dtype) + 1, 0, name.encode())


def _parse(descriptor: bytes) -> ExtraField | None:
    """None for a type that is not known."""
    code, options, raw_name = _DESCRIPTOR.unpack(descriptor)
    name = raw_name.partition(b"\0")[0].decode(errors="ignore")
    if code == 0:
        return ExtraField(name, _repeated(_TYPES[0], options)) if options else None
    if code > 3 * len(_TYPES):
        return None
    count, base = (code - 1) // len(_TYPES) + 1, _TYPES[(code - 1) % len(_TYPES)]
    field = ExtraField(name, _repeated(base, count))
    no_data, scales, offsets = _VALUES.unpack(descriptor)
    missing = np.frombuffer(no_data, f"<{base.kind}8", count)
    if options & _HAS_NO_DATA and (base.kind == "f" or fits(missing, base)):
        with np.errstate(over="ignore"):
            field.no_data = missing.astype(base)
    # Some programs set the flag and leave the scale at zero.
    if options & _HAS_SCALE and (factors := np.frombuffer(scales, "<f8", count)).all():
        field.scales = factors
    if options & _HAS_OFFSET:
        field.offsets = np.frombuffer(offsets, "<f8", count)
    return field


def _repeated(dtype: np.dtype, count: int) -> np.dtype:
    return dtype if count == 1 else np.dtype((dtype, (count,)))
