"""Reads Wavefront OBJ meshes and point clouds.

trimesh is not used, because it regroups vertices by material, and labels need the file's order.
"""

from collections.abc import Iterator
from pathlib import Path

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, COLOURS, NORMALS, scan_from_columns
from pointcarlo.io.formats.polygons import triangles
from pointcarlo.io.formats.rows import Line, content_lines, read_rows
from pointcarlo.io.limits import check_size
from pointcarlo.io.scan import Scan

_VERTEX_COLUMNS = {3: AXES, 4: (*AXES, "w"), 6: (*AXES, *COLOURS), 7: (*AXES, *COLOURS, "alpha")}


def read(path: Path) -> Scan:
    vertices: list[Line] = []
    normals: list[Line] = []
    polygons = []
    normals_follow_vertices = True
    with path.open("rb") as file:
        for number, line in _joined(content_lines(file)):
            keyword, _, rest = line.replace("\t", " ").partition(" ")
            if keyword in ("v", "vn"):
                (vertices if keyword == "v" else normals).append((number, rest or keyword))
            elif keyword == "f":
                corners = [corner.split("/") for corner in rest.split()]
                polygons.append(_polygon(corners, len(vertices), number))
                normals_follow_vertices &= all(c[2:] in ([], c[:1]) for c in corners)
    if not vertices:
        raise FormatError("it is not OBJ, or is cut short: no line starts with 'v'")
    check_size(len(vertices))
    names = _VERTEX_COLUMNS.get(len(vertices[0][1].split()), AXES)
    columns = dict(zip(names, read_rows(vertices, len(names)).T, strict=True))
    if normals_follow_vertices and len(normals) == len(vertices):
        columns |= zip(NORMALS, read_rows(normals, 3).T, strict=True)
    scan = scan_from_columns(columns)
    scan.faces = triangles(polygons, len(scan))
    if normals and "nx" not in columns:
        scan.notes.append("its normals belong to face corners, not vertices, and are left out")
    return scan


def _joined(lines: Iterator[Line]) -> Iterator[Line]:
    """Joins each line that ends in a backslash to the next."""
    for number, line in lines:
        parts = [line]
        while parts[-1].endswith("\\"):
            parts[-1:] = parts[-1][:-1], next(lines, (0, ""))[1]
        yield number, " ".join(parts)


def _polygon(corners: list[list[str]], vertices_so_far: int, number: int) -> list[int]:
    try:
        indices = [int(corner[0]) for corner in corners]
    except ValueError:
        indices = []
    if len(indices) < 3:
        raise FormatError(f"line {number} is not a whole face")
    return [index + vertices_so_far if index < 0 else index - 1 for index in indices]
