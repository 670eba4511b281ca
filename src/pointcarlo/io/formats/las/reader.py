"""Reads a whole LAS, LAZ or COPC file into a scan."""

from pathlib import Path

import laspy
import numpy as np

from pointcarlo.io.fields import common_fields
from pointcarlo.io.formats.las.crs import read_crs
from pointcarlo.io.formats.las.extra_bytes import with_vectors_joined
from pointcarlo.io.formats.las.source import open_las, stored_values
from pointcarlo.io.limits import check_size
from pointcarlo.io.scan import Scan


def read(path: Path) -> Scan:
    with open_las(path) as source:
        empty = laspy.PackedPointRecord.empty(source.point_format)
        names = list(source.point_format.dimension_names)[3:]
        check_size(source.layout.point_count, len(names))
        points = np.empty((0, 3))
        fields = {name: stored_values(empty, name).copy() for name in names}
        for chunk in source.chunks():
            rows = slice(len(points), len(points) + len(chunk))
            # Growing in place takes memory only for points that have really been decoded.
            points.resize((rows.stop, 3), refcheck=False)
            points[rows] = source.coordinates(chunk)
            for name, values in fields.items():
                values.resize((rows.stop, *values.shape[1:]), refcheck=False)
                values[rows] = stored_values(chunk, name)
        for name in fields:
            fields[name] = source.decode(name, fields[name])
        notes = list(source.notes)
        crs = read_crs(source, notes)
    scan = Scan(points, common_fields(with_vectors_joined(fields)), crs, notes=notes)
    scan._las_grid = source.scales, source.offsets
    return scan
