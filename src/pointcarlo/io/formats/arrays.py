"""Builds a scan from the named arrays of an NPY, NPZ or HDF5 file."""

import numpy as np

from pointcarlo.io.crs import parse_crs
from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import (
    AXES,
    COLOURS,
    NORMALS,
    SKIPPED,
    column_names,
    common_name,
    scan_from_columns,
    unused_name,
)
from pointcarlo.io.limits import check_size
from pointcarlo.io.scan import Scan

_TABLE_NAMES = ("points", "xyz", "pos", "positions", "coord", "coords", "vertices", "data")
_TRIPLES = dict.fromkeys(("normal", "normals"), NORMALS) | dict.fromkeys(
    ("rgb", "color", "colors", "colour", "colours"), COLOURS
)
_WIDEST_LIKELY_ROW = 16


def scan_from_arrays(
    arrays: dict[str, np.ndarray], columns: list[str] | None, notes: list[str]
) -> Scan:
    """Arrays of shape [clouds, points, ...] are joined, and the field `cloud` tells them apart."""
    arrays = dict(arrays)
    crs = str(arrays.pop("crs")) if "crs" in arrays and arrays["crs"].ndim == 0 else None
    faces = arrays.pop("faces") if "faces" in arrays and _are_faces(arrays["faces"]) else None
    if (table_name := _table_name(arrays)) is not None:
        named = _table_columns(arrays.pop(table_name), columns, notes)
    elif set(AXES) <= {common_name(name) for name in arrays}:
        named = {name: arrays.pop(name) for name in list(arrays) if common_name(name) in AXES}
    else:
        raise FormatError(
            "it has no array named points, and none named x, y and z; "
            f"its arrays are: {', '.join(arrays)[:300] or 'none'}"
        )
    shape = next(iter(named.values())).shape
    if len(shape) not in (1, 2) or any(v.shape[: len(shape)] != shape for v in named.values()):
        raise FormatError("its x, y and z are not lists of equal length")
    count = int(np.prod(shape))

    for name, values in arrays.items():
        if len(shape) == 2 and values.shape in (shape[:1], (shape[0], 1)):
            values = np.broadcast_to(values.reshape(-1, 1), shape)
        triple = _TRIPLES.get(name.lower(), ())
        taken = {common_name(other) for other in (*named, *arrays)}
        if values.shape[: len(shape)] != shape or values.dtype.kind not in "biufUS":
            notes.append(f"array {name!r} does not have one value per point, so it is left out")
        elif triple and values.shape == (*shape, 3) and not taken & set(triple):
            named |= zip(triple, np.moveaxis(values, -1, 0), strict=True)
        else:
            single = values.shape == (*shape, 1)
            named[unused_name(name, named)] = values[..., 0] if single else values
    if len(shape) == 2:
        name = unused_name("cloud", named)
        named[name] = np.broadcast_to(np.arange(shape[0], dtype=np.int32)[:, None], shape)
        notes.append(
            f"it holds {shape[0]:,} clouds of {shape[1]:,} points; field {name!r} tells which "
            "cloud each point is from"
        )

    scan = scan_from_columns(
        {name: v.reshape(count, *v.shape[len(shape) :]) for name, v in named.items()}
    )
    whole = Scan(scan.points, scan.fields, parse_crs(crs, notes), faces=faces, notes=notes)
    whole._spellings = scan._spellings
    return whole


def _are_faces(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and array.shape[1:] == (3,)


def _table_name(arrays: dict[str, np.ndarray]) -> str | None:
    if len(arrays) == 1:
        return next(iter(arrays))
    tables = {name.lower(): name for name, v in arrays.items() if v.ndim > 1 or v.dtype.names}
    return next((tables[name] for name in _TABLE_NAMES if name in tables), None)


def _table_columns(
    table: np.ndarray, columns: list[str] | None, notes: list[str]
) -> dict[str, np.ndarray]:
    if table.dtype.names:
        check_size(table.size, len(table.dtype.names))
        return {name: table[name] for name in table.dtype.names}
    if table.ndim not in (2, 3) or table.shape[-1] < 3:
        raise FormatError(
            f"its array has shape {list(table.shape)}, not one row of x, y, z per point"
        )
    width = table.shape[-1]
    if columns is None and table.shape[-2] <= _WIDEST_LIKELY_ROW < width:
        raise FormatError(
            f"its array has shape {list(table.shape)}, which looks like one column per point; "
            "save its transpose"
        )
    check_size(table.size // width, width)
    names = column_names(width, columns, notes)
    return {name: table[..., index] for index, name in enumerate(names) if name != SKIPPED}
