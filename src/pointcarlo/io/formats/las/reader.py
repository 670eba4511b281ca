"""LAS, LAZ and COPC into a scan."""

from pathlib import Path

import laspy
import numpy as np

from pointcarlo.io._fields import common_fields
from pointcarlo.io._limits import check_size
from pointcarlo.io._scan import Scan
from pointcarlo.io.formats.las.crs import read_crs
from pointcarlo.io.formats.las.source import open_las


def read(path: Path) -> Scan:
    with open_las(path) as source:
        empty = laspy.PackedPointRecord.empty(source.point_format)
        names = list(source.point_format.dimension_names)[3:]
        check_size(source.layout.point_count, len(names))
        points = np.empty((0, 3))
        fields = {name: field_values(empty, name).copy() for name in names}
        for chunk in source.chunks():
            rows = slice(len(points), len(points) + len(chunk))
            # Growing in place takes memory only for points that have really been decoded.
            points.resize((rows.stop, 3), refcheck=False)
            points[rows] = source.coordinates(chunk)
            for name, values in fields.items():
                values.resize((rows.stop, *values.shape[1:]), refcheck=False)
                values[rows] = field_values(chunk, name)
        notes = list(source.notes)
        crs = read_crs(source, notes)
    scan = Scan(points, common_fields(fields), crs, notes=notes)
    scan._las_grid = source.scales, source.offsets
    return scan


def field_values(chunk: laspy.PackedPointRecord, name: str) -> np.ndarray:
    if chunk.point_format.dimension_by_name(name).is_standard:
        return np.asarray(chunk[name])
    # By its raw name: laspy would resolve an extra "return_num" to a standard field.
    dimension, stored = chunk.point_format.dimension_by_name(name), chunk.array[name]
    return stored * dimension.scales + dimension.offsets if dimension.is_scaled else stored
