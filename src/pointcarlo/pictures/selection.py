"""Reads the points that a picture shows, a chunk at a time, with the values that colour them."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import LABEL_FIELDS, Relabelling
from pointcarlo.io import FileError, Scan, read
from pointcarlo.io.chunks import read_chunks, read_corners
from pointcarlo.io.crs import same_crs
from pointcarlo.io.fields import AXES, COLOURS, common_name, fits, has_colour
from pointcarlo.io.registry import LAS, format_of
from pointcarlo.io.strays import corners_without_strays, sample_of
from pointcarlo.pictures.colours import class_pairs, rgb_levels
from pointcarlo.pictures.regions import Region, within

_LARGEST = np.full(3, 1e50)  # Areas and their squares stay finite up to this coordinate.
_SAME_PLACE = 1e-3  # This is a share of the cloud's size, because formats round coordinates.
# A selection of up to this many points stays in memory between the passes over it.
_MOST_CACHED_POINTS = 12_000_000


@dataclass(frozen=True)
class Classes:
    """Which classes are shown, how they are merged and ignored, and the reference's field."""

    shown: Collection[int]
    relabelling: Relabelling
    label_field: str | None

    def merged(self, codes: np.ndarray) -> np.ndarray:
        if self.relabelling.merge and codes.dtype.kind not in "iu":
            raise ValueError("--merge needs a field of whole numbers")
        return self.relabelling.merged(codes) if self.relabelling.merge else codes

    def are_shown(self, codes: np.ndarray) -> np.ndarray:
        """A merged class shows all that is merged into it."""
        merged = [old for old, new in self.relabelling.merge if new in self.shown]
        return np.isin(codes, [*self.shown, *merged])


class Part(NamedTuple):
    """Selected points, and their values. It has no values if a coordinate gives the colour."""

    points: np.ndarray
    values: np.ndarray | None
    selected: int
    """This many of the file's points are selected. A mesh is drawn with many more."""
    unplaced: int
    """This many of the chunk's points have no finite position."""

    def where(self, mask: np.ndarray) -> "Part":
        if mask.all():
            return self
        values = None if self.values is None else self.values[mask]
        return self._replace(points=self.points[mask], values=values)


class Selection:
    """The points of some files that lie in a region and have the chosen classes.

    Args:
        files: Each file, with the file that has its true classes or None.
        surface_samples: The number of points with which to draw meshes, in all.
    """

    def __init__(
        self,
        files: Mapping[Path, Path | None],
        region: Region,
        classes: Classes,
        columns: str | None,
        surface_samples: int,
    ) -> None:
        self.files, self.region, self.classes, self._columns = files, region, classes, columns
        self._surface_samples = surface_samples // len(files) + 1
        # Formats other than LAS are read whole. The last file and its reference are kept.
        self._whole = lru_cache(2)(lambda path: read(path, columns=columns))
        self._heads: dict[Path, Scan] = {}
        self._cached: tuple[str, list[Part]] | None = None
        self.crs, self.has_mesh, self.notes = None, False, list[str]()
        self.files_in_region = [file for file in files if self._may_touch(file)]
        for file in self.files_in_region:
            head = self.head(file)
            self.notes += [f"{file}: {note}" for note in head.notes]
            self.has_mesh |= head.faces is not None
            if self.crs and head.crs and not same_crs(self.crs, head.crs):
                raise FileError(
                    file,
                    f"its coordinate system, {head.crs.name}, differs from {self.crs.name} of "
                    "the files before it, so they cannot share a picture",
                )
            self.crs = self.crs or head.crs

    def head(self, file: Path) -> Scan:
        """Returns a scan without points that has the file's notes, CRS and fields."""
        if file not in self._heads:
            scan = next(self._chunks(file, ()))
            fields = {name: values[:0].copy() for name, values in scan.fields.items()}
            faces = None if scan.faces is None else np.empty((0, 3), int)
            points = np.empty((0, 3))
            self._heads[file] = Scan(points, fields, scan.crs, faces=faces, notes=scan.notes)
        return self._heads[file]

    def corners(self, file: Path) -> tuple[np.ndarray, int]:
        """Returns the corners of the file's box, and its number of points."""
        if format_of(file) is not LAS:
            return corners_without_strays(self._whole(file).points), len(self._whole(file))
        corners, count = read_corners(file, None)
        return corners.points, count

    def parts(self, color: str) -> Iterator[Part]:
        """Yields the selected points with the values that `--color` names, or their errors."""
        if self._cached and self._cached[0] == color:
            yield from self._cached[1]
            return
        kept, total = list[Part](), 0
        for file in self.files_in_region:
            with about(file), np.errstate(all="ignore"):
                for part in self._parts_of(file, color):
                    total += len(part.points)
                    kept = [*kept, part] if total <= _MOST_CACHED_POINTS else []
                    yield part
        self._cached = (color, kept) if total <= _MOST_CACHED_POINTS else None

    def _may_touch(self, file: Path) -> bool:
        if self.region is None or len(self.files) == 1:
            return True
        box, outline = self.corners(file)[0][:, :2], self.region.outline
        return len(box) > 0 and all((box[0] <= outline.max(0)) & (box[1] >= outline.min(0)))

    def _chunks(self, file: Path, fields: Collection[str]) -> Iterator[Scan]:
        if format_of(file) is LAS:
            return read_chunks(file, fields, None)
        return iter([self._whole(file)])

    def _parts_of(self, file: Path, color: str) -> Iterator[Part]:
        head, classes, reference = self.head(file), self.classes, self.files[file]
        fields = [field_of(head, color)] if reference else fields_for(head, color)
        class_field = field_of(head, "class") if classes.shown and not reference else ""
        truth = reference and self._truth(reference, self.corners(file)[1])
        for scan in filter(len, self._chunks(file, [*fields, class_field])):
            is_placed = within(scan.points, -_LARGEST, _LARGEST)
            chosen, values = is_placed.copy(), None
            if truth:
                given, true = _codes(scan, fields[0]), truth.take(scan.points)
                scored = classes.relabelling.kept(true)
                values = class_pairs(classes.merged(given), classes.merged(true), scored)
                if classes.shown:
                    chosen &= classes.are_shown(given) | classes.are_shown(true)
            elif fields[1:]:
                values = rgb_levels([scan.fields[name] for name in fields])
            elif fields:
                values = classes.merged(scan.fields[fields[0]])
            if class_field:
                chosen &= classes.are_shown(scan.fields[class_field])
            samples = _on_faces(scan, chosen, self._surface_samples)
            if self.region:
                chosen &= self.region.contains(scan.points)
            part = Part(scan.points, values, int(chosen.sum()), int((~is_placed).sum()))
            if samples:
                points, rows = samples
                part = part._replace(points=points, values=None if values is None else values[rows])
                chosen = self.region.contains(points) if self.region else np.ones(len(rows), bool)
            yield part.where(chosen)

    def _truth(self, reference: Path, count: int) -> "_TrueClasses":
        with about(reference):
            if (found := self.corners(reference)[1]) != count:
                raise ValueError(f"it has {found:,} points, but the file to be drawn has {count:,}")
            field = field_of(self.head(reference), self.classes.label_field or "class")
        return _TrueClasses(reference, field, self._chunks(reference, [field]))


class _TrueClasses:
    """Reads a reference in step with the file that is drawn, whatever the size of its chunks."""

    def __init__(self, path: Path, field: str, chunks: Iterator[Scan]) -> None:
        self._path, self._field, self._chunks = path, field, chunks
        self._points, self._codes = np.empty((0, 3)), np.empty(0, np.int64)

    def take(self, points: np.ndarray) -> np.ndarray:
        """Returns the classes of the next rows, which must lie at these points."""
        with about(self._path):
            while len(self._codes) < len(points):
                scan = next(self._chunks)
                self._points = np.concatenate([self._points, scan.points])
                self._codes = np.concatenate([self._codes, _codes(scan, self._field)])
            own, self._points = np.split(self._points, [len(points)])
            codes, self._codes = np.split(self._codes, [len(points)])
            rows = np.flatnonzero(within(points, -_LARGEST, _LARGEST))[:: len(points) // 10**5 + 1]
            if len(box := corners_without_strays(sample_of(points))):
                tolerance = _SAME_PLACE * max(math.dist(*box), 1e-3)
                if not np.allclose(own[rows], points[rows], rtol=0, atol=tolerance):
                    raise ValueError("a reference must hold the same points, in the same order")
        return codes


@contextmanager
def about(file: Path) -> Iterator[None]:
    """Puts the file's name in front of a ValueError."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(file, str(error)) from None


def fields_for(scan: Scan, color: str) -> list[str]:
    """Returns the fields that `--color` needs: three for rgb, and none for a coordinate."""
    if color == "rgb" and has_colour(scan.fields):
        return list(COLOURS)
    is_coordinate = color in ("height", *AXES) and color not in scan.fields
    return [] if is_coordinate else [field_of(scan, color)]


def field_of(scan: Scan, wanted: str) -> str:
    names = (wanted, *LABEL_FIELDS) if wanted == "class" else (wanted, common_name(wanted))
    field = next((name for name in names if name in scan.fields), None)
    if field is None:
        raise ValueError(
            f"it has no field {wanted!r}; its fields are: {', '.join(scan.fields) or 'none'}"
        )
    if scan.fields[field].ndim != 1:
        raise ValueError(
            f"field {field!r} has several values per point, so it cannot be shown as a colour"
        )
    return field


def _codes(scan: Scan, field: str) -> np.ndarray:
    if not fits(scan.fields[field], np.int32):
        raise ValueError(f"field {field!r} does not hold class codes, which are whole numbers")
    return scan.fields[field].astype(np.int64)


def _on_faces(scan: Scan, chosen: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns even samples of a mesh's surface, and the nearest vertex of each one's triangle."""
    if scan.faces is None:
        return None
    faces = scan.faces[chosen[scan.faces].all(axis=1)]
    first, second, third = scan.points[faces.T]
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    if not areas.any():
        return None
    rng = np.random.default_rng(0)
    corners = faces.repeat(rng.multinomial(count, areas / areas.sum()), axis=0)
    weights = rng.dirichlet(np.ones(3), len(corners))
    points = np.einsum("sc,scx->sx", weights, scan.points[corners])
    return points, corners[np.arange(len(corners)), weights.argmax(axis=1)]
