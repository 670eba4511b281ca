"""Taking from point files what a network needs: metres, input fields and class codes."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo import io
from pointcarlo.io._errors import PathName
from pointcarlo.io._fields import COLOURS, NORMALS, common_name, fits
from pointcarlo.io._units import metres_per_unit, parse_units

Paths = PathName | Iterable[PathName]
Columns = str | Sequence[str] | None

LABEL_FIELDS = ("classification", "label")
# Coordinates in steps of their rounding. Beyond this, the squares of a plan cannot be numbered.
_MAX_STEPS = 1e11

_log = logging.getLogger("pointcarlo")


class Labels(NamedTuple):
    codes: np.ndarray
    known: np.ndarray
    """False where the field holds NaN."""


class Source:
    """A file or scan. Its methods return one row for each point that has finite coordinates."""

    def __init__(
        self,
        source: PathName | io.Scan,
        columns: Columns = None,
        *,
        name: str = "the scan",
        on_note: Callable[[str], object] | None = None,
    ) -> None:
        self._on_note = on_note
        is_scan = isinstance(source, io.Scan)
        self.name = name if is_scan else str(source)
        self.scan = source if isinstance(source, io.Scan) else io.read(source, columns=columns)
        self.finite = np.isfinite(self.scan.points).all(axis=1)
        for note in () if is_scan else self.scan.notes:
            self.note(note)
        if skipped := int((~self.finite).sum()):
            self.note(f"{skipped:,} points have no finite position and are passed over")

    def note(self, text: str) -> None:
        if self._on_note:
            self._on_note(text)
        else:
            _log.info("%s: %s", self.name, text)

    def keep(self, rows: np.ndarray) -> None:
        """From here on, pass over all but these rows."""
        kept = np.flatnonzero(self.finite)[rows]
        self.finite = np.zeros_like(self.finite)
        self.finite[kept] = True

    def faces(self) -> np.ndarray | None:
        """The triangles whose corners are all finite; None for a file that is no mesh."""
        faces = self.scan.faces
        if faces is None or len(faces) == 0:
            return None
        return (self.finite.cumsum() - 1)[faces[self.finite[faces].all(axis=1)]]

    def normals(self, *, required: bool) -> np.ndarray:
        """float32 unit vectors, and zero for a point that has none."""
        if not required and not self.scan.fields.keys() >= set(NORMALS):
            return np.zeros((self.finite.sum(), 3), np.float32)
        columns = [self._field(name, "for the normals") for name in NORMALS]
        normals = np.stack(columns, axis=1, dtype=np.float64)
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        usable = np.isfinite(lengths) & (lengths > 0)
        if required and not usable.any():
            raise self._error("its normals (nx, ny, nz) are all zero or NaN")
        return np.divide(normals, lengths, np.zeros_like(normals), where=usable).astype(np.float32)

    def unit_lengths(self, units: str | None = None) -> np.ndarray:
        """Metres per unit of x, y and z: from `units`, else from the coordinate system."""
        try:
            stated = metres_per_unit(self.scan)
        except ValueError as error:
            raise self._error(str(error)) from None
        if self.scan.crs is not None and self.scan.crs.is_geocentric:
            raise self._error("its coordinates are geocentric, so z is not up; reproject it")
        if units is None and stated is None:
            self.note("no coordinate system is given, so the unit is taken to be the metre")
        horizontal, vertical = (stated or (1.0, 1.0)) if units is None else parse_units(units)
        return np.array([horizontal, horizontal, vertical])

    def metres(self, decimals: int, units: str | None = None) -> np.ndarray:
        """float64 coordinates, rounded so that the file's unit leaves no trace in the sampling."""
        points = self._finite_rows(self.scan.points) * self.unit_lengths(units)
        if units is None and self.scan.crs is None and _look_like_degrees(points):
            raise self._error(
                "its coordinates look like degrees of longitude and latitude; reproject it to a "
                "projected CRS such as UTM or, if they are lengths, name their --units"
            )
        farthest = max(points.max(initial=0), -points.min(initial=0))
        limit = _MAX_STEPS / 10**decimals
        if farthest > limit:
            raise self._error(
                f"a coordinate of {farthest:.3g} m is past the limit of {limit:.0e} m at this "
                "spacing; remove stray points, or subtract an origin"
            )
        return points.round(decimals, out=points)

    def values(self, defaults: Mapping[str, float | None]) -> np.ndarray:
        """float32 [N, fields]. A field without a default must be in the file."""
        values = self.unchecked_values(defaults)
        if len(values):
            check_colour(self.name, defaults, [column.any() for column in values.T])
        return values

    def unchecked_values(self, defaults: Mapping[str, float | None]) -> np.ndarray:
        """As `values`, for a piece of a file, which may well be all black."""
        values = np.empty((self.finite.sum(), len(defaults)), np.float32)
        for column, (name, default) in enumerate(defaults.items()):
            if default is not None and name not in self.scan.fields:
                values[:, column] = default
            else:
                values[:, column] = self._field(name, "which the model takes as input")
        return values

    def label_field(self, preferred: Sequence[str] = LABEL_FIELDS) -> str:
        return next((name for name in preferred if name in self.scan.fields), preferred[0])

    def labels(
        self, name: str, purpose: str = "for the classes (--label-field names another)"
    ) -> Labels:
        values = self._field(name, purpose)
        known = ~np.isnan(values)
        if not fits(values[known], np.int32):
            raise self._error(f"field {name!r} must hold whole 32-bit numbers to serve as classes")
        return Labels(np.where(known, values, 0).astype(np.int32), known)

    def _field(self, name: str, purpose: str) -> np.ndarray:
        values = self.scan.fields.get(name, self.scan.fields.get(common_name(name)))
        if values is None:
            present = ", ".join(self.scan.fields) or "none"
            raise self._error(f"it has no field {name!r}, {purpose}; its fields are: {present}")
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            raise self._error(f"field {name!r} does not hold one number per point")
        return self._finite_rows(values)

    def _finite_rows(self, array: np.ndarray) -> np.ndarray:
        return array if self.finite.all() else array.compress(self.finite, axis=0)

    def _error(self, cause: str) -> io.FileError:
        return io.FileError(self.name, cause)


def check_colour(file: str, fields: Iterable[str], has_values: Iterable[object]) -> None:
    """LAS point formats with room for colour often hold none."""
    colours = [has for name, has in zip(fields, has_values, strict=True) if name in COLOURS]
    if len(colours) == len(COLOURS) and not any(colours):
        raise io.FileError(file, "the model takes red, green and blue as input, and all are zero")


def _look_like_degrees(points: np.ndarray) -> bool:
    """Within the range of angles, and a needle if they were lengths."""
    if len(points) < 2 or abs(points[0, 0]) > 360 or abs(points[0, 1]) > 90:
        return False
    width, depth, height = np.ptp(points, axis=0)
    return bool(0 < max(width, depth) < min(1, height / 100))
