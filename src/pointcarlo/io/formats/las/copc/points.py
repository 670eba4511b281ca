"""Converts a file's points to one of COPC's point formats, 6 to 8."""

import laspy
import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.las.copying import PointStream, as_bytes, own_points
from pointcarlo.io.formats.las.header import TIME_OFFSET_BIT, WAVEFORM_FORMATS
from pointcarlo.io.formats.las.source import LasSource
from pointcarlo.io.limits import check_count

_DEGREES_PER_STEP = 0.006
_UNCLASSIFIED, _OVERLAP = 1, 12


def copc_points(source: LasSource) -> PointStream:
    number, header = source.point_format.id, source.layout.header
    check_count(source.layout.point_count)
    if number in WAVEFORM_FORMATS:
        raise FormatError(
            f"COPC cannot hold the waveforms of point format {number}; write .las instead"
        )
    if header["minor_version"] > 4 and header["global_encoding"] & TIME_OFFSET_BIT:
        raise FormatError("COPC cannot hold the time offset of LAS 1.5; write .laz instead")
    points = own_points(source)
    if number >= 6:
        return points
    old, new = laspy.PointFormat(number), laspy.PointFormat(7 if number >= 2 else 6)
    if taken := sorted(source.extra_fields.keys() & set(new.dimension_names)):
        raise FormatError(f"COPC has its own field named {taken[0]!r}; write .laz instead")
    blocks = (_converted(block, old, new) for block in points.blocks)
    return PointStream(blocks, new.id, points.size - old.size + new.size)


def _converted(block: np.ndarray, old: laspy.PointFormat, new: laspy.PointFormat) -> np.ndarray:
    before = laspy.PackedPointRecord(block[:, : old.size].view(old.dtype())[:, 0], old)
    after = laspy.PackedPointRecord.zeros(len(block), new)
    for name in old.dimension_names:
        if name == "scan_angle_rank":
            after["scan_angle"] = np.rint(before[name] / _DEGREES_PER_STEP).astype(np.int16)
        else:
            after[name] = np.asarray(before[name])
    # From format 6 on, class 12 is reserved and a flag marks the overlap.
    after["overlap"] = is_overlap = np.asarray(before["classification"]) == _OVERLAP
    after.array["classification"][is_overlap] = _UNCLASSIFIED
    return np.hstack([as_bytes(after.array), block[:, old.size :]])
