"""Reads OFF meshes, also with ModelNet's first line `OFF3514 3546 0`.

trimesh is not used, because it drops vertex colours and accepts a file that ends among its faces.
"""

import re
from itertools import chain, islice
from pathlib import Path

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, COLOURS, NORMALS, column_names, scan_from_columns
from pointcarlo.io.formats.polygons import counted_polygons, triangles
from pointcarlo.io.formats.rows import content_lines, read_rows
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan


def read(path: Path) -> Scan:
    with path.open("rb") as file:
        lines = content_lines(file)
        keyword = re.fullmatch(r"(C?N?|NC)OFF\s*(.*)", next(lines, (0, ""))[1].upper())
        if keyword is None:
            raise FormatError("it is not OFF: it does not start with 'OFF'")
        counts = re.fullmatch(r"(\d+)\s+(\d+)(\s+\d+)?", keyword[2] or next(lines, (0, ""))[1])
        if counts is None:
            raise FormatError("the counts of vertices and faces do not follow 'OFF'")
        vertex_count, face_count = int(counts[1]), int(counts[2])
        check_claim(vertex_count, path.stat().st_size // len("0 0 0 "))

        usual = [*AXES, *(NORMALS if "N" in keyword[1] else ())]
        first = list(islice(lines, 1))
        width = max(len(usual), len(first[0][1].split()) if first else 0)
        if "C" in keyword[1] and width >= len(usual) + 3:
            usual += [*COLOURS, "alpha"]
        check_size(vertex_count, width)
        lines = chain(first, lines)
        table = read_rows(lines, width, vertex_count)
        polygons = counted_polygons(lines, face_count)
        if surplus := next(lines, None):
            raise FormatError(
                f"line {surplus[0]} comes after the end of the data that its header declares"
            )
    scan = scan_from_columns(dict(zip(column_names(width, None, [], usual), table.T, strict=True)))
    scan.faces = triangles(polygons, vertex_count)
    return scan
