"""Taking from point files what a network needs: metres, input fields and class codes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo import io
from pointcarlo.io._errors import PathName
from pointcarlo.io._fields import COLOURS, NORMALS, common_name, fits
from pointcarlo.io._units import metres_per_unit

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
        self, source: PathName | io.Scan, columns: Columns = None, *, name: str = "the scan"
    ) -> None:
        is_scan = isinstance(source, io.Scan)
        self.name = name if is_scan else str(source)
        self.scan = source if isinstance(source, io.Scan) else io.read(source, columns=columns)
        self.finite = np.isfinite(self.scan.points).all(axis=1)
        for note in () if is_scan else self.scan.notes:
            self.note(note)
        if skipped := int((~self.finite).sum()):
            self.note(f"{skipped:,} points have no finite position and are passed over")

    def note(self, text: str) -> None:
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

    def metres(self, decimals: int) -> np.ndarray:
        """float64 coordinates, rounded so that the file's unit leaves no trace in the sampling."""
        try:
            units = metres_per_unit(self.scan)
        except ValueError as error:
            raise self._error(str(error)) from None
        if units is None:
            self.note("no coordinate system is given, so the unit is taken to be the metre")
        horizontal, vertical = units or (1.0, 1.0)
        points = self.scan.points[self.finite] * [horizontal, horizontal, vertical]
        farthest, limit = np.abs(points).max(initial=0), _MAX_STEPS / 10**decimals
        if farthest > limit:
            raise self._error(
                f"a coordinate of {farthest:.3g} m is past the limit of {limit:.0e} m at this "
                "spacing; remove stray points, or subtract an origin"
            )
        return points.round(decimals)

    def values(self, defaults: Mapping[str, float | None]) -> np.ndarray:
        """float32 [N, fields]. A field without a default must be in the file."""
        values = np.empty((self.finite.sum(), len(defaults)), np.float32)
        for column, (name, default) in enumerate(defaults.items()):
            if default is not None and name not in self.scan.fields:
                values[:, column] = default
            else:
                values[:, column] = self._field(name, "which the model takes as input")
        # LAS point formats with room for colour often hold none.
        colours = [column for column, name in enumerate(defaults) if name in COLOURS]
        if len(colours) == len(COLOURS) and len(values) and not values[:, colours].any():
            raise self._error("the model takes red, green and blue as input, and all are zero")
        return values

    def label_field(self, preferred: Sequence[str] = LABEL_FIELDS) -> str:
        return next((name for name in preferred if name in self.scan.fields), preferred[0])

    def labels(self, name: str) -> Labels:
        values = self._field(name, "for the classes (--label-field names another)")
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
        return values[self.finite]

    def _error(self, cause: str) -> io.FileError:
        return io.FileError(self.name, cause)
