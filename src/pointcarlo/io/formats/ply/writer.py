"""Writes a scan as binary PLY with float64 coordinates."""

import re
from pathlib import Path

import numpy as np

from pointcarlo.io.fields import (
    AXES,
    colour_levels,
    fits,
    flat_columns,
    numeric_fields,
    spelled,
    unused_name,
)
from pointcarlo.io.formats.ply.header import TYPES
from pointcarlo.io.scan import Scan

_TYPE_NAMES = {numpy_name: name for name, numpy_name in TYPES.items()}
_ROWS_PER_BLOCK = 1 << 18


def write(path: Path, scan: Scan, suffix: str) -> list[str]:
    notes: list[str] = []
    columns: dict[str, np.ndarray] = {}
    fields = flat_columns(
        numeric_fields(scan.fields, "PLY", notes) | colour_levels(scan.fields), notes
    )
    fields = spelled(scan, dict(zip(AXES, scan.points.T, strict=True)) | fields)
    for name, values in fields.items():
        word = re.sub(r'[^!"$-~]', "_", name)
        if word != name:
            word = unused_name(word, [*fields, *columns])
            notes.append(
                f"PLY cannot hold field {name!r} under that name, so it is written as {word!r}"
            )
        columns[word] = _in_ply_type(name, values, notes)

    header = ["ply", "format binary_little_endian 1.0"]
    if scan.crs is not None:
        header.append(f"comment crs {scan.crs.to_wkt()}")
    header.append(f"element vertex {len(scan)}")
    header += [f"property {_TYPE_NAMES[v.dtype.name]} {name}" for name, v in columns.items()]
    if scan.faces is not None:
        header += [f"element face {len(scan.faces)}", "property list uchar int vertex_indices"]
    header.append("end_header")

    row = np.dtype([(name, values.dtype.newbyteorder("<")) for name, values in columns.items()])
    with path.open("wb") as file:
        file.write("".join(" ".join(line.split()) + "\n" for line in header).encode())
        for start in range(0, len(scan), _ROWS_PER_BLOCK):
            block = [values[start : start + _ROWS_PER_BLOCK] for values in columns.values()]
            file.write(np.rec.fromarrays(block, dtype=row).tobytes())
        if scan.faces is not None:
            faces = np.empty(len(scan.faces), [("size", "u1"), ("corners", "<i4", 3)])
            faces["size"], faces["corners"] = 3, scan.faces
            file.write(faces.tobytes())
    return notes


def _in_ply_type(name: str, values: np.ndarray, notes: list[str]) -> np.ndarray:
    if values.dtype.name in _TYPE_NAMES:
        return values
    candidates = ("float32",) if values.dtype.kind == "f" else ("uint8", "int32", "uint32")
    dtype = next((dtype for dtype in candidates if fits(values, dtype)), "float64")
    if not fits(values, dtype):
        notes.append(f"PLY has no type as wide as field {name!r}, so it is rounded to float64")
    return values.astype(dtype)
