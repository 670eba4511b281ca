"""The contents of one point-cloud file."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pyproj import CRS


@dataclass(eq=False, repr=False)
class Scan:
    """The points of one file, in the file's order, with their fields.

    Attributes:
        points: The float64 [N, 3] coordinates. Duplicates and NaN rows are kept.
        fields: An array of N rows for each field's name. `red`, `green` and `blue` run from 0 to 1.
        crs: The coordinate system as a `pyproj.CRS`, or None.
        faces: For a mesh, the int64 [F, 3] triangles, as indices into `points`. Otherwise None.
        notes: What the reader assumed or left out, as sentences for the user.
    """

    points: np.ndarray
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    crs: CRS | None = None
    _: KW_ONLY
    faces: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    # These are the scales and offsets of a LAS source, which are sure to store its points exactly.
    _las_grid: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False)
    # A labelled copy in the same format spells names, and numbers in text, as its source does.
    _spellings: dict[str, str] | None = field(default=None, init=False)
    _numerals: dict[str, Any] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.points = np.asarray(self.points, dtype=np.float64)
        if self.points.ndim != 2 or self.points.shape[1] != 3:
            raise ValueError(f"points must have shape [N, 3], not {list(self.points.shape)}")
        self.fields = {name: np.asarray(values) for name, values in self.fields.items()}
        for name, values in self.fields.items():
            if values.shape[:1] != (len(self),):
                raise ValueError(
                    f"field {name!r} has shape {list(values.shape)} for {len(self):,} points"
                )
        if self.faces is not None:
            self.faces = np.asarray(self.faces, dtype=np.int64)
            if self.faces.ndim != 2 or self.faces.shape[1] != 3:
                raise ValueError(f"faces must have shape [F, 3], not {list(self.faces.shape)}")
            if self.faces.size and not 0 <= self.faces.min() <= self.faces.max() < len(self):
                raise ValueError(
                    f"a face refers to a vertex outside the {len(self):,} that the scan has"
                )

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Scan({len(self):,} points, fields={list(self.fields)})"
