"""What the fields of a LAS point can hold, and the descriptors of extra ones."""

import struct

import laspy
import numpy as np
from laspy.point.dims import OLD_LASPY_NAMES, DimensionInfo
from laspy.vlrs.known import ExtraBytesVlr

from pointcarlo.io._errors import Refusal
from pointcarlo.io._fields import fits, unused_name
from pointcarlo.io._las.layout import EXTRA_BYTES
from pointcarlo.io._las.source import LasSource

MAX_NAME_BYTES = 31
_DESCRIPTOR = struct.Struct("<2xBB32s156x")
MAX_EXTRA_FIELDS = 65535 // _DESCRIPTOR.size
_TYPE_CODES = {"uint8": 1, "int32": 6, "int64": 8}
# A descriptor of untyped bytes keeps their count where others keep flags; readers take 8 and
# above for "scaled".
_LONGEST_UNTYPED_RUN = 7


def holds(dimension: DimensionInfo, values: np.ndarray) -> bool:
    if values.ndim != 1 or dimension.num_elements != 1 or dimension.is_scaled:
        return False
    if dimension.dtype is not None:
        return fits(values, dimension.dtype)
    return fits(values, np.uint8) and bool((values <= dimension.max).all())


def is_reserved(name: str) -> bool:
    """Whether laspy would take the name for something other than an extra dimension."""
    packed = laspy.PointFormat(0).dtype().names + laspy.PointFormat(6).dtype().names
    bit_fields = [field for field in packed if field in ("bit_fields", "raw_classification")]
    return name in ("X", "Y", "Z", "classification_flags", *bit_fields, *OLD_LASPY_NAMES)


def descriptors_with(source: LasSource, name: str, dtype: np.dtype) -> bytes:
    """One extra-bytes record that describes a point's present extra bytes and then a new field.

    Readers heed only one such record, so several are joined, and undeclared bytes get a name:
    otherwise the new field would be looked for in the wrong place.
    """
    undeclared = source.header.point_format.num_extra_bytes
    names = list(source.header.point_format.standard_dimension_names)
    payload = b""
    for record in source.layout.records:
        if record.key != EXTRA_BYTES:
            continue
        parsed = ExtraBytesVlr()
        parsed.parse_record_data(record.payload(source.file))
        declared = parsed.type_of_extra_dims()
        size = sum(dimension.type.itemsize for dimension in declared)
        if size <= undeclared and not any(dimension.name in names for dimension in declared):
            payload += record.payload(source.file)
            names += [dimension.name for dimension in declared]
            undeclared -= size
    if name in names:
        raise Refusal(f"it already declares a field {name!r}; choose another field")
    while undeclared:
        run = min(undeclared, _LONGEST_UNTYPED_RUN)
        names.append(unused_name("ExtraBytes", [*names, name]))
        payload += _DESCRIPTOR.pack(0, run, names[-1].encode())
        undeclared -= run
    payload += _DESCRIPTOR.pack(_TYPE_CODES[dtype.name], 0, name.encode())
    if len(payload) > MAX_EXTRA_FIELDS * _DESCRIPTOR.size:
        raise Refusal("it has no room for another extra field; choose one that it has")
    return payload
