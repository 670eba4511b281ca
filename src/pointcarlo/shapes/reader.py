"""Whole objects in memory, each scaled to size 1."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from pointcarlo import io
from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Columns, Source, check_colour
from pointcarlo.classes import AS_THEY_ARE, Relabelling
from pointcarlo.progress import Progress
from pointcarlo.shapes.meshes import sample_surface

# Shapes keep this many times the points that a network sees, so that draws from them differ.
SPARE_POINTS = 5
_FILES_BETWEEN_REPORTS = 100
_DISTANCES_AT_ONCE = 2**24


class Shape(NamedTuple):
    name: str
    category: str
    points: np.ndarray
    normals: np.ndarray
    """Unit vectors; zero where the file has none."""
    values: np.ndarray
    labels: np.ndarray
    labelled: np.ndarray

    def take(self, rows: np.ndarray) -> "Shape":
        return Shape(self.name, self.category, *(array[rows] for array in self[2:]))


def in_unit_box(points: np.ndarray) -> np.ndarray:
    """Centres the points on their bounding box, and scales its longest side to 1."""
    lower, upper = points.min(axis=0), points.max(axis=0)
    return (points - (lower / 2 + upper / 2)) / ((upper - lower).max() or 1)


@dataclass(frozen=True)
class ShapeReader:
    """Meshes give `count` points. With `is_limited`, larger clouds are thinned to as many."""

    count: int
    is_limited: bool = True
    fields: Mapping[str, float | None] = field(default_factory=dict)
    origins: Mapping[str, float] = field(default_factory=dict)
    needs_normals: bool = False
    label_fields: tuple[str, ...] = ()
    relabelling: Relabelling = AS_THEY_ARE

    def read_all(
        self, entries: Sequence[Entry], columns: Columns, progress: Progress
    ) -> list[Shape]:
        return [self.read(e.open(columns), e.category) for e in self.reported(entries, progress)]

    @staticmethod
    def reported(entries: Sequence[Entry], progress: Progress) -> Iterator[Entry]:
        """Yields the entries, and reports now and then how many have been read."""
        for done, entry in enumerate(entries):
            if done % _FILES_BETWEEN_REPORTS == 0:
                progress(done / len(entries), f"read {done:,} of {len(entries):,} files")
            yield entry

    def read(self, source: Source, category: str) -> Shape:
        if not source.usable.any():
            raise io.FileError(source.name, "it has no points")
        points = in_unit_box(source.points())
        rng, rows = np.random.default_rng(0), np.arange(len(points))
        if (faces := source.faces()) is not None:
            if (surface := sample_surface(points, faces, self.count, rng)) is None:
                raise io.FileError(source.name, "its faces have no area")
            points, normals, rows = surface
        else:
            if self.is_limited and len(rows) > self.count:
                rows = np.sort(rng.choice(len(rows), self.count, replace=False))
            points, normals = points[rows], source.normals(required=self.needs_normals)[rows]
        labels, labelled = self._labels(source)
        values = source.values(self.fields, self.origins)
        check_colour(source.name, self.fields, (column.any() for column in values.T))
        return Shape(
            source.name,
            category,
            points.astype(np.float32),
            normals.astype(np.float32),
            values[rows],
            labels[rows],
            labelled[rows],
        )

    def _labels(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        if not self.label_fields:
            return np.zeros(source.usable.sum(), np.int32), np.zeros(source.usable.sum(), bool)
        codes, known = source.labels(source.label_field(self.label_fields))
        return self.relabelling.merged(codes), known & self.relabelling.kept(codes)


def at_usable_points(source: Source, shape: Shape, results: np.ndarray) -> np.ndarray:
    """Returns the results for a file's points. A mesh's vertex takes the nearest sample's."""
    if source.faces() is not None:
        surface = torch.from_numpy(shape.points)
        vertices = torch.from_numpy(in_unit_box(source.points()))
        blocks = vertices.float().split(max(1, _DISTANCES_AT_ONCE // len(surface)))
        results = results[torch.cat([torch.cdist(part, surface).argmin(dim=1) for part in blocks])]
    return results
