"""Writes a scan as a new LAS 1.4, LAZ or COPC file."""

from pathlib import Path

import laspy
import numpy as np

from pointcarlo.io.crs import las_wkt
from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import (
    COLOURS,
    common_fields,
    fits,
    flat_columns,
    has_colour,
    numeric_fields,
    unused_name,
)
from pointcarlo.io.formats.las.compression import has_threads
from pointcarlo.io.formats.las.copc import copc_points, write_copc
from pointcarlo.io.formats.las.copying import revealing_write_errors
from pointcarlo.io.formats.las.dimensions import RESERVED_NAMES, holds
from pointcarlo.io.formats.las.extra_bytes import (
    HAS_RANGE,
    MAX_EXTRA_FIELDS,
    MAX_NAME_BYTES,
    part_name,
    shortened,
)
from pointcarlo.io.formats.las.header import OWN_SOFTWARE, RETURN_FIELDS
from pointcarlo.io.formats.las.source import CHUNK_BYTES, open_las
from pointcarlo.io.registry import COPC
from pointcarlo.io.scan import Scan

_LARGEST_STEP_COUNT = 2**31 - 2


def write(path: Path, scan: Scan, suffix: str) -> list[str]:
    if suffix != COPC:
        return _write_plain(path, scan, suffix)
    plain = path.with_suffix(f".las{path.suffix}")
    try:
        notes = _write_plain(plain, scan, ".las")
        with open_las(plain) as source:
            return notes + write_copc(source, path, copc_points(source))
    finally:
        plain.unlink(missing_ok=True)


def _write_plain(path: Path, scan: Scan, suffix: str) -> list[str]:
    notes = [] if scan.faces is None else ["LAS cannot hold faces, so they are left out"]
    fields = _with_16_bit_colour(numeric_fields(scan.fields, "LAS", notes), notes)
    header = laspy.LasHeader(version="1.4", point_format=_point_format(fields))
    header.generating_software = OWN_SOFTWARE
    if not any(fields[name].any() for name in RETURN_FIELDS if name in fields):
        # The standard counts returns from 1, and validators check that they add up.
        fields |= dict.fromkeys(RETURN_FIELDS, np.ones(len(scan), np.uint8))
        header.global_encoding.synthetic_return_numbers = True
    header.scales, header.offsets = _grid(scan, notes)
    if scan.crs is not None:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(las_wkt(scan.crs)))
    header.global_encoding.wkt = True
    fields = _declare_fields(header, fields, notes)

    step = CHUNK_BYTES // header.point_format.size
    codec = laspy.LazBackend.LazrsParallel if has_threads() else laspy.LazBackend.Lazrs
    options = {"do_compress": suffix == ".laz", "laz_backend": codec, "closefd": False}
    with (
        path.open("wb+") as file,
        revealing_write_errors(file),
        laspy.open(file, "w", header=header, **options) as writer,
    ):
        for record in writer.header.vlrs.get("ExtraBytesVlr"):
            for descriptor in record.extra_bytes_structs:
                descriptor.options &= ~HAS_RANGE  # laspy would state a false range.
        for start in range(0, len(scan), step):
            rows = slice(start, start + step)
            steps = np.rint((scan.points[rows] - header.offsets) / header.scales).astype(np.int32)
            chunk = laspy.ScaleAwarePointRecord.zeros(len(steps), header=header)
            chunk["X"], chunk["Y"], chunk["Z"] = steps.T
            for name, values in fields.items():
                chunk[name] = values[rows]
            writer.write_points(chunk)
    with open_las(path):
        return notes


def check_finite(points: np.ndarray) -> None:
    if bad := int((~np.isfinite(points).all(axis=1)).sum()):
        raise FormatError(
            f"LAS cannot hold the {bad:,} points whose coordinates are NaN or infinite; "
            "write .ply, .csv or .npz"
        )


def _with_16_bit_colour(fields: dict[str, np.ndarray], notes: list[str]) -> dict[str, np.ndarray]:
    if not has_colour(fields):
        return fields
    colour = common_fields({name: fields[name] for name in COLOURS})
    if not has_colour(colour):
        return fields
    if missing := int(np.isnan(list(colour.values())).any(axis=0).sum()):
        notes.append(f"LAS cannot mark a missing colour, so {missing:,} points are black")
        colour = {name: np.nan_to_num(values) for name, values in colour.items()}
    levels = {name: np.rint(colour[name] * np.float64(65535)).astype(np.uint16) for name in COLOURS}
    if not all(np.array_equal(back, colour[name]) for name, back in common_fields(levels).items()):
        notes.append("colour is rounded to 16 bits")
    return fields | levels


def _point_format(fields: dict[str, np.ndarray]) -> int:
    """Returns the smallest point format with a standard place for the most fields."""

    def places(number: int) -> int:
        dimensions = laspy.PointFormat(number).dimensions
        return sum(d.name in fields and holds(d, fields[d.name]) for d in dimensions)

    older = (0, 1, 2, 3) if "scan_angle_rank" in fields else ()
    return max((6, 7, 8, *older), key=places)


def _grid(scan: Scan, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the coarsest scales that store the points exactly, or else the finest that fit."""
    points = scan.points
    check_finite(points)
    scales, offsets, worst = np.full(3, 0.001), np.zeros(3), 0.0
    for axis, values in enumerate(points.T if len(points) else ()):
        middle = np.rint(values.min() / 2 + values.max() / 2)
        candidates = [(10.0**-digits, middle) for digits in range(2, 16)]
        if np.ptp(values) > 0.002 * _LARGEST_STEP_COUNT:
            # A stray at 0, 0, 0 can rule out millimetres, but it need not force centimetres.
            candidates[1:1] = [(0.005, middle), (0.002, middle)]
        if scan._las_grid is not None:
            candidates.insert(0, (scan._las_grid[0][axis], scan._las_grid[1][axis]))
        exact = 2 * np.spacing(np.abs(values).max())
        error = np.inf
        for scale, offset in candidates:
            steps = np.rint((values - offset) / scale)
            if np.abs(steps).max() <= _LARGEST_STEP_COUNT:
                scales[axis], offsets[axis] = scale, offset
                error = np.abs(steps * scale + offset - values).max()
                if error <= exact:
                    break
        if error == np.inf:
            raise FormatError("the points lie too far apart for LAS; write .ply, .csv or .npz")
        worst = max(worst, error if error > exact else 0.0)
    if worst:
        notes.append(f"LAS stores coordinates as integers, which moves them by up to {worst:.1g}")
    return scales, offsets


def _declare_fields(
    header: laspy.LasHeader, fields: dict[str, np.ndarray], notes: list[str]
) -> dict[str, np.ndarray]:
    """Gives each field a standard or an extra dimension, and returns them by dimension name."""
    standard = {dimension.name: dimension for dimension in header.point_format.dimensions[3:]}
    wide = {name: v for name, v in fields.items() if v.ndim > 1 and not _is_short_vector(v)}
    narrow = {name: values for name, values in fields.items() if name not in wide}
    stored, extras = {}, []
    for name, values in [*narrow.items(), *flat_columns(wide, notes).items()]:
        if name in standard and holds(standard[name], values):
            stored[name] = values.astype(standard[name].dtype or np.uint8, copy=False)
            continue
        own_name = f"source_{name}" if name in standard or name in RESERVED_NAMES else name
        if own_name != name or name in stored or len(name.encode()) > MAX_NAME_BYTES:
            own_name = unused_name(shortened(own_name), [*fields, *stored])
            notes.append(
                f"LAS cannot hold field {name!r} under that name, so it is written as {own_name!r}"
            )
        if values.dtype in (np.bool_, np.float16):
            values = values.astype(np.uint8 if fits(values, np.uint8) else np.float32)
        parts = {own_name: values}
        if values.ndim > 1:
            parts = {part_name(own_name, number): part for number, part in enumerate(values.T)}
        for part, column in parts.items():
            stored[part := unused_name(part, stored)] = column
            extras.append(laspy.ExtraBytesParams(part, values.dtype.newbyteorder("=")))
    if len(extras) > MAX_EXTRA_FIELDS:
        raise FormatError(
            f"LAS holds at most {MAX_EXTRA_FIELDS} extra fields, not {len(extras):,}; write .npz "
            "instead"
        )
    header.add_extra_dims(extras)
    return stored


def _is_short_vector(values: np.ndarray) -> bool:
    return values.ndim == 2 and values.shape[1] in (2, 3)
