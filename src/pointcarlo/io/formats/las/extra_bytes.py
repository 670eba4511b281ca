"""Reads and writes the descriptors that name the bytes after a point's standard fields."""

import re
import struct
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile

import laspy
import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import fits, unused_name
from pointcarlo.io.limits import check_size

MAX_NAME_BYTES = 31
_DESCRIPTOR = struct.Struct("<2xBB32s156x")
_VALUES = struct.Struct("<40x24s48x24s24s32x")
MAX_EXTRA_FIELDS = 65535 // _DESCRIPTOR.size
# These have the codes 1 to 10. The deprecated codes 11 to 30 are pairs and triples of them.
_TYPES = [np.dtype(f"<{t}") for t in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
_HAS_NO_DATA, HAS_RANGE, _HAS_SCALE, _HAS_OFFSET = 1, 2 | 4, 8, 16
# The no-data value, minimum, maximum, scale and offset each have three slots of 8 bytes.
_SLOTS = slice(40, 160)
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
        """Scales the values, and gives NaN for no data. Integers stay if neither applies."""
        values = stored if self.scales is None else stored * self.scales
        values = values if self.offsets is None else values + self.offsets
        if self.no_data is not None and (missing := stored == self.no_data).any():
            return np.where(missing, np.nan, values)
        return values


def describe_point(
    number: int, size: int, records: Iterable[bytes], notes: list[str]
) -> tuple[laspy.PointFormat, dict[str, ExtraField], bytes]:
    """Returns the point format, its extra fields, and a descriptor for each of those.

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
        raise FormatError(
            "it has no room for another extra field; choose a field that it already has"
        )
    return descriptors + _DESCRIPTOR.pack(_TYPES.index(dtype) + 1, 0, name.encode())


def updated_descriptors(descriptors: bytes, is_replaced: Collection[bool]) -> bytes:
    """Returns the descriptors for a labelled copy, given which fields get new values.

    Those fields lose their stated range. A pair or triple becomes one field for each value,
    because LAS 1.4 has withdrawn its type and some viewers refuse it.
    """
    updated = []
    for index, has_new_values in enumerate(is_replaced):
        descriptor = bytearray(descriptors[index * _DESCRIPTOR.size :][: _DESCRIPTOR.size])
        code, options, name = _DESCRIPTOR.unpack(descriptor)
        if code and has_new_values:
            descriptor[3] = options & ~HAS_RANGE
        count, kind = divmod(code - 1, len(_TYPES))
        if count < 1:
            updated.append(bytes(descriptor))
            continue
        slots = np.frombuffer(bytes(descriptor[_SLOTS]), "<u8").reshape(5, 3)
        for number, values in enumerate(slots.T[: count + 1]):
            part = part_name(name.partition(b"\0")[0].decode(errors="ignore"), number)
            descriptor[2:36] = struct.pack("<BB32s", kind + 1, options, part.encode())
            descriptor[_SLOTS] = np.pad(values[:, None], ((0, 0), (0, 2))).tobytes()
            updated.append(bytes(descriptor))
    return b"".join(updated) if len(updated) <= MAX_EXTRA_FIELDS else descriptors


def part_name(name: str, number: int) -> str:
    """Returns the name of the field that holds one value of a vector, such as `normal [0]`."""
    return f"{shortened(name)} [{number}]"


def shortened(name: str) -> str:
    """Cuts a name so that four more characters fit."""
    return name.encode()[: MAX_NAME_BYTES - 4].decode(errors="ignore")


def with_vectors_joined(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Joins fields such as `normal [0]` and `normal [1]` into one with a column for each."""
    joined = dict(fields)
    for name in (m[1] for m in map(re.compile(r"(.+) \[0\]").fullmatch, fields) if m):
        parts = list(takewhile(fields.__contains__, (f"{name} [{n}]" for n in range(len(fields)))))
        if name not in fields and parts[1:] and all(fields[part].ndim == 1 for part in parts):
            joined[name] = np.stack([joined.pop(part) for part in parts], axis=1)
    return joined


def _parse(descriptor: bytes) -> ExtraField | None:
    """Returns None for a type that is not known."""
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
