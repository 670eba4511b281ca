"""Reads STL meshes, text or binary. Each triangle has three vertices, and none are merged.

trimesh is not used, because it mistakes keywords in the name of a solid for data.
"""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.rows import content_lines, read_rows
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan

_HEADER_BYTES = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


def read(path: Path) -> Scan:
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        file.seek(0)
        # A binary file may start with "solid" too, but its count has a zero or other control byte.
        if start.lower().split()[:1] in ([b"solid"], [b"\xef\xbb\xbfsolid"]) and start[-1] >= 9:
            points = _text_vertices(file)
        elif len(start) < _HEADER_BYTES:
            raise FormatError("it ends inside its header; it is truncated or is not STL")
        else:
            count = int.from_bytes(start[-4:], "little")
            room = (path.stat().st_size - _HEADER_BYTES) // _TRIANGLE.itemsize
            check_claim(count, room, "triangles")
            check_size(3 * count)
            if room > count:
                raise FormatError(f"it holds more than the {count:,} triangles its header claims")
            triangles = np.fromfile(file, _TRIANGLE, count, offset=_HEADER_BYTES)
            points = triangles["vertices"].reshape(-1, 3)
    return Scan(points, faces=np.arange(len(points)).reshape(-1, 3))


def _text_vertices(file: BinaryIO) -> np.ndarray:
    vertices, facets, line = [], 0, ""
    for number, line in content_lines(file):
        facets += line[:5].lower() == "facet"
        if line[:6].lower() == "vertex":
            vertices.append((number, line[6:] or line))
    if not line.lower().startswith("endsolid"):
        raise FormatError("it does not end with 'endsolid'; it is truncated")
    if len(vertices) != 3 * facets:
        raise FormatError(f"its {facets:,} facets do not each have three vertices")
    check_size(len(vertices))
    return read_rows(vertices, 3)
