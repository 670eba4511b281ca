"""STL meshes, text or binary: three vertices for each triangle, none merged."""

from io import BytesIO
from pathlib import Path

import numpy as np
from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

from pointcarlo.io.errors import FormatError
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan

_HEADER_BYTES, _TRIANGLE_BYTES = 84, 50


def read(path: Path) -> Scan:
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        file.seek(0)
        # A binary file may start with "solid" too, but its count has a zero or other control byte.
        if start.lower().split()[:1] in ([b"solid"], [b"\xef\xbb\xbfsolid"]) and start[-1] >= 9:
            points = _text_vertices(file.read())
        elif len(start) < _HEADER_BYTES:
            raise FormatError("it ends inside its header; it is truncated or is not STL")
        else:
            count = int.from_bytes(start[-4:], "little")
            room = (path.stat().st_size - _HEADER_BYTES) // _TRIANGLE_BYTES
            check_claim(count, room, "triangles")
            check_size(3 * count)
            if room > count:
                raise FormatError(f"it holds more than the {count:,} triangles its header claims")
            whole = BytesIO(file.read(_HEADER_BYTES + count * _TRIANGLE_BYTES))
            whole.write(bytes(80))  # trimesh would guess the encoding of this free text
            whole.seek(0)
            points = _vertices(load_stl_binary(whole))
    return Scan(points, faces=np.arange(len(points)).reshape(-1, 3))


def _text_vertices(data: bytes) -> np.ndarray:
    lines = [line.strip().lower() for line in data.splitlines() if line.strip()]
    if not lines[-1].startswith(b"endsolid"):
        raise FormatError("it does not end with 'endsolid'; it is truncated")
    # One solid of bare vertices: trimesh also looks for keywords inside the names of solids.
    vertices = [line for line in lines if line.startswith(b"vertex")]
    check_size(len(vertices))
    facets = sum(line.startswith(b"facet") for line in lines)
    text = b"\n".join([b"solid", *vertices, b"endsolid"]).decode(errors="replace")
    points = _vertices(load_stl_ascii(BytesIO(text.encode())))
    if not len(points) == len(vertices) == 3 * facets:
        raise FormatError(f"its {facets:,} facets do not each have three vertices of three numbers")
    return points


def _vertices(loaded: dict) -> np.ndarray:
    return loaded.get("vertices", np.empty((0, 3)))
