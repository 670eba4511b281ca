"""A mesh's polygons as triangles."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.rows import Line
from pointcarlo.io.limits import check_claim

Polygons = np.ndarray | Sequence[Sequence[int]]


def triangles(polygons: Polygons, vertex_count: int) -> np.ndarray | None:
    """int64 [F, 3], or None where there are no polygons."""
    if not len(polygons):
        return None
    from trimesh.geometry import triangulate_quads

    faces = triangulate_quads(polygons).reshape(-1, 3)
    if faces.size and not 0 <= faces.min() <= faces.max() < vertex_count:
        raise FormatError(f"a face refers to a vertex beyond the {vertex_count:,} that it has")
    return faces


def counted_polygons(lines: Iterator[Line], count: int, skip: int = 0) -> list[list[int]]:
    """Lines such as `3 0 1 2`, as in OFF and PLY, with `skip` other values in front."""
    polygons = []
    for number, line in islice(lines, count):
        try:
            size, *rest = line.split()[skip:]
            polygons.append([int(word) for word in rest[: int(size)]])
            whole = len(polygons[-1]) == int(size)
        except ValueError:
            whole = False
        if not whole:
            raise FormatError(f"line {number} is not a whole face")
    check_claim(count, len(polygons), "faces")
    return polygons
