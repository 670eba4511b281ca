"""Reads the polygons of a mesh, and splits them into triangles."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.rows import Line
from pointcarlo.io.limits import check_claim

Polygons = np.ndarray | Sequence[Sequence[int]]


def triangles(polygons: Polygons, vertex_count: int) -> np.ndarray | None:
    """Returns int64 [F, 3], or None if there are no polygons.

    Triangles come first, then the two halves of the quads, then fans for larger polygons. The
    samples of a mesh depend on this order.
    """
    if not len(polygons):
        return None

    def with_corners(count: int) -> np.ndarray:
        if isinstance(polygons, np.ndarray):
            chosen: Polygons = polygons if polygons.shape[1] == count else []
        else:
            chosen = [polygon for polygon in polygons if len(polygon) == count]
        return np.array(chosen, np.int64).reshape(-1, count)

    quads = with_corners(4)
    parts = [with_corners(3), quads[:, [0, 1, 2]], quads[:, [2, 3, 0]]]
    if len(parts[0]) + len(quads) < len(polygons):
        fans = [(p[0], *edge) for p in polygons if len(p) > 4 for edge in pairwise(p[1:])]
        parts.append(np.array(fans, np.int64).reshape(-1, 3))
    faces = np.concatenate(parts)
    if faces.size and not 0 <= faces.min() <= faces.max() < vertex_count:
        raise FormatError(f"a face refers to a vertex beyond the {vertex_count:,} that it has")
    return faces


def counted_polygons(lines: Iterator[Line], count: int, skip: int = 0) -> list[list[int]]:
    """Parses lines such as `3 0 1 2`, as in OFF and PLY, that have `skip` other values in front."""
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
