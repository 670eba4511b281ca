"""From a point file to a picture of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pointcarlo.classes import LABEL_FIELDS, Relabelling
from pointcarlo.io import FileError, Scan, read
from pointcarlo.io.fields import AXES, COLOURS, common_name, fits, has_colour
from pointcarlo.io.units import parse_units, unit_lengths
from pointcarlo.pictures import colours
from pointcarlo.pictures.page import write_picture
from pointcarlo.pictures.raster import Camera, Raster
from pointcarlo.pictures.subject import Subject, subject_of

_SAME_PLACE = 1e-3  # of the cloud's size; formats round coordinates


@dataclass(frozen=True)
class Classes:
    """Where the true classes are, if anywhere, and how codes are merged and ignored."""

    reference: Path | None
    label_field: str | None
    relabelling: Relabelling

    def merged(self, codes: np.ndarray) -> np.ndarray:
        if self.relabelling.merge and codes.dtype.kind not in "iu":
            raise ValueError("--merge needs a field of whole numbers")
        return self.relabelling.merged(codes) if self.relabelling.merge else codes

    def styles(self, field: str) -> dict[int, tuple[str, str]]:
        return colours.standard_styles(self.relabelling) if field == LABEL_FIELDS[0] else {}


def view(
    file: Path,
    out: Path,
    *,
    color: str | None,
    classes: Classes,
    camera: Camera,
    size: int,
    keep_outliers: bool,
    units: str | None,
    columns: str | None,
) -> list[str]:
    """Write the picture, and return notes for the user."""
    if out.suffix.lower() != ".png" or out.is_dir():
        raise FileError(out, "--out must name a .png file")
    if units:
        parse_units(units)
    scan = read(file, columns=columns)
    with _about(file):
        metres = unit_lengths(scan, units or None)
        subject = subject_of(
            scan, surface_samples=2 * min(size, 1400) ** 2, keep_outliers=keep_outliers
        )
        if classes.reference is None:
            colouring = _colouring(scan, subject, color, classes, camera, metres)
        else:
            colouring = _errors(scan, subject, color, classes, classes.reference, columns)
    points = subject.points if metres is None else subject.points * metres
    caption = "; ".join([f"{len(scan):,} point{'s' * (len(scan) != 1)}", *subject.notes])
    write_picture(
        out,
        Raster(points, camera, size),
        [replace(colouring, title=f"{file.name}: {colouring.title}")],
        unit="units" if metres is None else "m",
        caption=caption,
    )
    return [*scan.notes, caption] if subject.notes else scan.notes


@contextmanager
def _about(file: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(file, str(error)) from None


def _colouring(
    scan: Scan,
    subject: Subject,
    color: str | None,
    classes: Classes,
    camera: Camera,
    metres: np.ndarray | None,
) -> colours.Colouring:
    color = color or _most_telling(scan)
    if color == "rgb" and has_colour(scan.fields):
        return colours.by_rgb([scan.fields[name][subject.rows] for name in COLOURS])
    if color in ("height", *AXES) and color not in scan.fields:
        axis = camera.up_axis if color == "height" else AXES.index(color)
        values = subject.points[:, axis] * (1 if metres is None else metres[axis])
        return colours.by_value(color if metres is None else f"{color} in metres", values)
    field = _field_of(scan, color)
    values = classes.merged(scan.fields[field][subject.rows])
    kind = values.dtype.kind
    has_few = kind in "iu" and len(np.unique(values)) <= colours.MOST_IN_LEGEND
    if field in LABEL_FIELDS or kind not in "iuf" or has_few:
        return colours.by_class(field, values, classes.styles(field))
    return colours.by_value(field, values)


def _most_telling(scan: Scan) -> str:
    def varies(name: str) -> bool:
        values = scan.fields.get(name)
        return values is not None and values.ndim == 1 and bool((values != values[0]).any())

    coloured = has_colour(scan.fields) and any(map(varies, COLOURS))
    return next(filter(varies, LABEL_FIELDS), "rgb" if coloured else "height")


def _field_of(scan: Scan, wanted: str) -> str:
    names = (wanted, *LABEL_FIELDS) if wanted == "class" else (wanted, common_name(wanted))
    field = next((name for name in names if name in scan.fields), None)
    if field is None:
        raise ValueError(
            f"it has no field {wanted!r}; its fields are: {', '.join(scan.fields) or 'none'}"
        )
    if scan.fields[field].ndim != 1:
        raise ValueError(f"field {field!r} has several values per point, so it gives no colour")
    return field


def _errors(
    scan: Scan,
    subject: Subject,
    color: str | None,
    classes: Classes,
    reference: Path,
    columns: str | None,
) -> colours.Colouring:
    codes = _codes(scan, _field_of(scan, color or "class"))[subject.rows]
    other = read(reference, columns=columns)
    with _about(reference):
        if len(other) != len(scan):
            raise ValueError(f"it has {len(other):,} points, not the {len(scan):,} to be drawn")
        rows = subject.rows[:: len(subject.rows) // 100_000 + 1]
        tolerance = _SAME_PLACE * np.linalg.norm(np.ptp(scan.points[rows], axis=0))
        if not np.allclose(other.points[rows], scan.points[rows], rtol=0, atol=tolerance):
            raise ValueError("a reference must hold the same points, in the same order")
        field = _field_of(other, classes.label_field or "class")
        truth = _codes(other, field)[subject.rows]
    scored = classes.relabelling.kept(truth)
    errors = colours.by_error(
        classes.merged(codes), classes.merged(truth), scored, classes.styles(field)
    )
    return replace(errors, title=f"errors against {reference.name}")


def _codes(scan: Scan, field: str) -> np.ndarray:
    if not fits(scan.fields[field], np.int64):
        raise ValueError(f"field {field!r} does not hold class codes, which are whole numbers")
    return scan.fields[field].astype(np.int64)
