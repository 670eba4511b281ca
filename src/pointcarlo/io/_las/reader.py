"""LAS, LAZ and COPC into a scan."""

from pathlib import Path

import laspy
import numpy as np

from pointcarlo.io._fields import AXES, common_fields, unused_name
from pointcarlo.io._las.crs import read_crs
from pointcarlo.io._las.source import open_las
from pointcarlo.io._limits import check_size
from pointcarlo.io._scan import Scan


def read(path: Path) -> Scan:
    with open_las(path) as source:
        header = source.header
        names = list(header.point_format.dimension_names)[3:]
        check_size(header.point_count, len(names))
        empty = laspy.ScaleAwarePointRecord.zeros(0, header=header)
        points = np.empty((0, 3))
        fields = {name: np.array(empty[name]) for name in names}
        for chunk in source.chunks():
            rows = slice(len(points), len(points) + len(chunk))
            # Growing in place takes memory only for points that have really been decoded.
            points.resize((rows.stop, 3), refcheck=False)
            for axis, name in enumerate("XYZ"):
                points[rows, axis] = chunk.array[name] * header.scales[axis] + header.offsets[axis]
            for name, values in fields.items():
                values.resize((rows.stop, *values.shape[1:]), refcheck=False)
                values[rows] = chunk[name]
        notes = list(source.notes)
        crs = read_crs(source, notes)
    for axis_name in set(AXES) & set(fields):
        fields[unused_name(axis_name, fields)] = fields.pop(axis_name)
    scan = Scan(points, common_fields(fields), crs, notes=notes)
    scan._las_grid = header.scales, header.offsets
    return scan
