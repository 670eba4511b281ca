"""Takes from a scan what a network needs: input fields, labels and normals."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo import io
from pointcarlo.classes import LABEL_FIELDS
from pointcarlo.io.errors import PathName
from pointcarlo.io.fields import AXES, COLOURS, NORMALS, as_numbers, common_name, common_names, fits

Paths = PathName | Iterable[PathName]
Columns = str | Sequence[str] | None


class Labels(NamedTuple):
    codes: np.ndarray
    known: np.ndarray
    """This is False where the field holds NaN."""


class Source:
    """A scan, or a chunk of one. Its methods return one row for each `usable` point."""

    def __init__(self, scan: io.Scan, name: str = "the scan") -> None:
        self.scan, self.name = scan, name
        self.usable = np.isfinite(scan.points).all(axis=1)

    def points(self) -> np.ndarray:
        return self._usable_rows(self.scan.points)

    def faces(self) -> np.ndarray | None:
        """Returns the triangles whose corners are all usable, or None if the file is not a mesh."""
        faces = self.scan.faces
        if faces is None or len(faces) == 0:
            return None
        return (self.usable.cumsum() - 1)[faces[self.usable[faces].all(axis=1)]]

    def normals(self, *, required: bool) -> np.ndarray:
        """Returns float32 unit vectors, and zero for a point that has none."""
        if not required and not self.scan.fields.keys() >= set(NORMALS):
            return np.zeros((self.usable.sum(), 3), np.float32)
        columns = [self.field(name, "which is needed for the normals") for name in NORMALS]
        normals = np.stack(columns, axis=1, dtype=np.float64)
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        usable = np.isfinite(lengths) & (lengths > 0)
        if required and not usable.any():
            raise self._error("its normals (nx, ny, nz) are all zero or NaN")
        return np.divide(normals, lengths, np.zeros_like(normals), where=usable).astype(np.float32)

    def values(
        self, defaults: Mapping[str, float | None], origins: Mapping[str, float] = {}
    ) -> np.ndarray:
        """Returns float32 [N, fields]. A field without a default must be in the file."""
        values = np.empty((self.usable.sum(), len(defaults)), np.float32)
        for column, (name, default) in enumerate(defaults.items()):
            if default is not None and name not in self.scan.fields:
                values[:, column] = default
            else:
                raw = self.field(name, "which the model takes as input")
                values[:, column] = raw - np.float64(origins[name]) if name in origins else raw
        return values

    def label_field(self, preferred: Sequence[str]) -> str:
        present = self.scan.fields
        return next(
            (n for n in preferred if n in present or common_name(n) in present), preferred[0]
        )

    def labels(
        self,
        name: str,
        purpose: str = "which is needed for the classes (--label-field names another field)",
    ) -> Labels:
        values = self.field(name, purpose)
        known = ~np.isnan(values)
        if not fits(values[known], np.int32):
            raise self._error(f"field {name!r} must hold whole 32-bit numbers to serve as classes")
        return Labels(np.where(known, values, 0).astype(np.int32), known)

    def field(self, name: str, purpose: str) -> np.ndarray:
        values = self.scan.fields.get(name, self.scan.fields.get(common_name(name)))
        if values is None:
            present = ", ".join(self.scan.fields) or "none"
            raise self._error(f"it has no field {name!r}, {purpose}; its fields are: {present}")
        if values.ndim != 1 or (values := as_numbers(values)).dtype.kind not in "biuf":
            raise self._error(f"field {name!r} does not hold one number per point")
        return self._usable_rows(values)

    def _usable_rows(self, array: np.ndarray) -> np.ndarray:
        return array if self.usable.all() else array.compress(self.usable, axis=0)

    def _error(self, cause: str) -> io.FileError:
        return io.FileError(self.name, cause)


def check_colour(file: str, fields: Iterable[str], has_values: Iterable[object]) -> None:
    """Refuses colour that is all zero, as it often is in LAS point formats with room for it."""
    colours = [has for name, has in zip(fields, has_values, strict=True) if name in COLOURS]
    if len(colours) == len(COLOURS) and not any(colours):
        raise io.FileError(file, "the model takes red, green and blue as input, and all are zero")


def field_names(given: Iterable[str]) -> list[str]:
    """Returns the names that a scan has for a user's fields. `height` does not become z."""
    names = list(dict.fromkeys(given))
    has_axes = set(AXES) <= set(map(common_name, names))
    axes = [] if has_axes else [axis for axis in AXES if axis not in names]
    return common_names([*names, *axes])[: len(names)]


def label_fields(given: str | None, learnt: str = "") -> tuple[str, ...]:
    """Returns the fields to look for labels in. Only the usual two stand in for each other."""
    if given or learnt not in ("", *LABEL_FIELDS):
        return (given or learnt,)
    return LABEL_FIELDS[::-1] if learnt == LABEL_FIELDS[1] else LABEL_FIELDS
