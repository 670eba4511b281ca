"""The scene store: points on disk, sorted into the cells of a grid in plan.

Any rectangle can be read back, so neither memory nor a crop's cost grows with the survey.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from pointcarlo.survey.cells import box_of, find_cells
from pointcarlo.survey.disk_array import Allocate, DiskArray
from pointcarlo.survey.packing import pack, record_type
from pointcarlo.survey.reader import Chunk
from pointcarlo.survey.scene import Scene, count_groups, groups_of
from pointcarlo.threads import map_ahead

Result = TypeVar("Result")

# A cell's key is column * _COLUMN_STRIDE + row, so a column's cells are consecutive.
_COLUMN_STRIDE = 1 << 32
_PART_POINTS = 1 << 20
_MOST_SAMPLED = 2_000_000
_FEWEST_TO_JUDGE = 100
_FIELDS = ("point", "values", "label", "row")


class SortedPart(NamedTuple):
    """Consecutive points of a file, sorted by the cell that they lie in."""

    start: int
    size: int
    index_start: int
    """Where the index has the keys of its cells, and then the rows at which they begin."""
    cells: int
    box: np.ndarray
    counts: dict[int, int]
    """The points of each class, in ascending order."""
    ranks_start: int
    first_row: int
    """Its lowest row in the file."""


class Store:
    """Records with a `point` in metres, input `values`, a `label` and the `row` in the file.

    With `ranked`, it can also draw a point of a given class. `columns` says which values a
    `Scene` gets.
    """

    def __init__(
        self, num_fields: int, cell: float, *, has_classes: bool = True, ranked: bool = False
    ) -> None:
        self.cell, self.columns = cell, list(range(num_fields))
        self.records = DiskArray(record_type(num_fields, has_classes))
        self.index = DiskArray(np.int64)
        self.ranks = DiskArray(np.uint32) if ranked else None

    @classmethod
    def like(cls, other: "Store") -> "Store":
        dtype = other.records.dtype
        return cls(dtype["values"].shape[0], other.cell, has_classes=dtype["label"].kind == "i")

    @property
    def nbytes(self) -> int:
        return self.records.length * self.records.dtype.itemsize

    def add(self, chunk: Chunk) -> list[SortedPart]:
        """Stores a chunk of a file. It may be called from several threads."""
        parts = []
        for start in range(0, len(chunk.points), _PART_POINTS):
            part = Chunk(*(array[start : start + _PART_POINTS] for array in chunk))
            parts.append(self._write(partial(pack, part, self.records.dtype), part))
        return parts

    def write(self, records: np.ndarray, start: int | None = None) -> SortedPart:
        return self._write(records.take, Chunk(*map(records.__getitem__, _FIELDS)), start)

    def _write(
        self,
        records_at: Callable[[np.ndarray], np.ndarray],
        columns: Chunk,
        start: int | None = None,
    ) -> SortedPart:
        box = box_of(columns.points)
        cells = find_cells(columns.points, self.cell, box)
        order, firsts = cells.members()
        keys = keys_of(cells.places)
        start = self.records.write(records_at(order), start)
        index_start = self.index.write(np.r_[keys, start + firsts])
        labels, ranks_start = np.require(columns.labels, self.records.dtype["label"], "C"), 0
        if self.ranks:
            ranks = groups_of(labels.take(order)).argsort(kind="stable")
            ranks_start = self.ranks.write(ranks.astype(np.uint32))
        counts, first_row = count_groups(labels), int(columns.rows.min())
        return SortedPart(
            start, len(order), index_start, len(keys), box, counts, ranks_start, first_row
        )

    def scene_of(self, records: np.ndarray) -> Scene:
        values = records["values"].take(self.columns, axis=1)
        return Scene(records["point"].copy(), values, records["label"].copy())


class StoredScene:
    """One file's points. Its rows are those of the store, and all that it returns are copies."""

    def __init__(self, store: Store, parts: list[SortedPart]) -> None:
        self.store, self._parts = store, parts

    def __len__(self) -> int:
        return sum(part.size for part in self._parts)

    def beside(self, others: Sequence["StoredScene"]) -> "StoredScene":
        """Returns a scene that also has the points of other files in the same store."""
        return StoredScene(self.store, [part for scene in (self, *others) for part in scene._parts])

    def box(self) -> np.ndarray:
        """Returns the lowest and the highest corner in plan, as [2, 2]."""
        lowers, uppers = np.reshape([part.box for part in self._parts], (-1, 2, 2)).swapaxes(0, 1)
        return np.stack([lowers.min(axis=0, initial=np.inf), uppers.max(axis=0, initial=-np.inf)])

    def labels(self) -> Counter[int]:
        return sum((Counter(part.counts) for part in self._parts), Counter())

    def counts(self, groups: Sequence[int]) -> np.ndarray:
        labels = self.labels()
        return np.array([labels[group] for group in groups])

    def cell_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the column and row [C, 2] of each occupied cell, and its number of points."""
        places, counts = self._cell_counts
        return places.copy(), counts.copy()

    @cached_property
    def _cell_counts(self) -> tuple[np.ndarray, np.ndarray]:
        keys, counts = np.empty(0, np.int64), np.empty(0, np.int64)
        for part in self._parts:
            own, splits = self._index(part)
            keys, places = np.unique(np.r_[keys, own], return_inverse=True)
            counts = np.bincount(places, np.r_[counts, np.diff(splits)]).astype(np.int64)
        columns, rows = np.divmod(keys + _COLUMN_STRIDE // 2, _COLUMN_STRIDE)
        return np.stack([columns, rows - _COLUMN_STRIDE // 2], axis=1), counts

    def spacing(self) -> float:
        """Returns roughly how far apart its points lie in plan, or NaN if they are few."""
        if len(self) < _FEWEST_TO_JUDGE:
            return math.nan
        counts = np.sort(self.cell_counts()[1])
        typical = counts[counts.cumsum().searchsorted(len(self) / 2)]
        extent = np.ptp(self.box(), axis=0).max() or math.nan
        return float(min(extent, self.store.cell) / math.sqrt(typical))

    def read(self, cells: np.ndarray, hole: np.ndarray | None = None) -> np.ndarray:
        """Reads the records in a rectangle from its first to its last cell, but not in `hole`."""
        return self.store.records.read(self._spans(cells, hole))

    def has_points_in(self, cells: np.ndarray, hole: np.ndarray | None = None) -> bool:
        return len(self._spans(cells, hole)) > 0

    def read_all(self) -> np.ndarray:
        spans = [(part.start, part.start + part.size) for part in self._parts]
        return self.store.records.read(np.array(spans, np.int64).reshape(-1, 2))

    def map(self, function: Callable[[np.ndarray], Result]) -> Iterator[Result]:
        """Yields `function` of each part's records, in order. Several run side by side."""

        def work(part: SortedPart) -> Result:
            return function(StoredScene(self.store, [part]).read_all())

        return map_ahead(work, self._parts, None if len(self._parts) > 1 else 0)

    def first_row(self, cells: np.ndarray, default: int) -> int:
        """Returns a row of the file that no point in a rectangle of cells comes before."""
        parts = (
            part for part in self._parts if StoredScene(self.store, [part]).has_points_in(cells)
        )
        return next((part.first_row for part in parts), default)

    def read_in_parts(
        self, cells: np.ndarray, hole: np.ndarray | None, size: int, allocate: Allocate
    ) -> Iterator[np.ndarray]:
        """Yields what `read` returns, about `size` records at a time."""
        spans = self._spans(cells, hole)
        sizes = np.diff(spans)[:, 0]
        parts = (sizes.cumsum() - sizes) // size
        for part in np.unique(parts):
            yield self.store.records.read(spans[parts == part], allocate)

    def spans_around(self, centre: np.ndarray, radius: float) -> tuple[np.ndarray, int]:
        """Returns the spans of rows in a square round the disc, and a step that thins millions."""
        spans = self._spans(self._square(centre, math.ceil(radius / self.store.cell)))
        return spans, _stride_for(int((spans[:, 1] - spans[:, 0]).sum()))

    def density_around(self, centre: np.ndarray) -> float:
        return (
            float(np.diff(self._spans(self._square(centre, 1))).sum()) / (3 * self.store.cell) ** 2
        )

    def random_point(self, group: int, rng: np.random.Generator) -> np.ndarray:
        assert self.store.ranks
        ends = np.cumsum([part.counts.get(group, 0) for part in self._parts])
        rank = rng.integers(ends[-1])
        chosen = int(ends.searchsorted(rank, side="right"))
        part = self._parts[chosen]
        end = sum(count for other, count in part.counts.items() if other <= group)
        row = self.store.ranks.view()[part.ranks_start + end - (ends[chosen] - rank)]
        return self.store.records.view()["point"][part.start + int(row)].copy()

    def every(self, stride: int) -> Scene:
        return self._joined([self._records(part)[::stride].copy() for part in self._parts])

    def cut_out(self, boxes: Sequence[np.ndarray]) -> list[Scene]:
        """Remove the points within each box [2, 2] in plan, and return them."""
        found: list[list[np.ndarray]] = [[] for _ in boxes]
        remaining = []
        for part in self._parts:
            if not any(
                (part.box[0] <= box[1]).all() and (box[0] <= part.box[1]).all() for box in boxes
            ):
                remaining.append(part)
                continue
            records = self._records(part)
            for parts, (lower, upper) in zip(found, boxes, strict=True):
                x, y = records["point"].T[:2]
                inside = (x >= lower[0]) & (x <= upper[0]) & (y >= lower[1]) & (y <= upper[1])
                parts.append(records.compress(inside))
                records = records.compress(~inside)
            if len(records):
                remaining.append(self.store.write(records, part.start))
        self._parts = remaining
        vars(self).pop("_cell_counts", None)
        return [self._joined(parts) for parts in found]

    def _records(self, part: SortedPart) -> np.ndarray:
        return self.store.records.view()[part.start : part.start + part.size]

    def _joined(self, parts: list[np.ndarray]) -> Scene:
        return self.store.scene_of(np.concatenate([np.empty(0, self.store.records.dtype), *parts]))

    def _index(self, part: SortedPart) -> tuple[np.ndarray, np.ndarray]:
        index = self.store.index.view()[part.index_start : part.index_start + 2 * part.cells + 1]
        return index[: part.cells], index[part.cells :]

    def _square(self, centre: np.ndarray, reach: int) -> np.ndarray:
        return np.floor(centre[:2] / self.store.cell).astype(np.int64) + np.array(
            [[-reach], [reach]]
        )

    def _spans(self, cells: np.ndarray, hole: np.ndarray | None = None) -> np.ndarray:
        """Returns [spans, 2]: where each part's rows begin and end in a rectangle's columns."""
        (west, south), (east, north) = cells.tolist()
        spans = [np.empty((0, 2), np.int64)]
        for part in self._parts:
            (left, bottom), (right, top) = np.floor(part.box / self.store.cell).astype(int).tolist()
            if left > east or right < west or bottom > north or top < south:
                continue
            keys, splits = self._index(part)
            if min(east, right) - max(west, left) < len(keys):
                columns = np.arange(max(west, left), min(east, right) + 1)
            else:  # stray points far apart
                columns = np.unique((keys + _COLUMN_STRIDE // 2) // _COLUMN_STRIDE)
                columns = columns[(columns >= west) & (columns <= east)]
            rows = np.full((len(columns), 4), [south, north + 1, north + 1, north + 1])
            if hole is not None:
                rows[(columns >= hole[0, 0]) & (columns <= hole[1, 0]), 1:3] = hole[:, 1] + [0, 1]
            bounds = splits[keys.searchsorted(columns[:, None] * _COLUMN_STRIDE + rows)].reshape(
                -1, 2
            )
            spans.append(bounds[bounds[:, 0] < bounds[:, 1]])
        return np.concatenate(spans)


def keys_of(cells: np.ndarray) -> np.ndarray:
    """Returns a number for each cell [C, 2], which ascends by column and then by row."""
    return cells[:, 0] * _COLUMN_STRIDE + cells[:, 1]


def cell_keys(points: np.ndarray, side: float) -> np.ndarray:
    column, row = (np.floor(points[:, axis] / side).astype(np.int64) for axis in (0, 1))
    return column * _COLUMN_STRIDE + row


def sample_of(scenes: Sequence[StoredScene]) -> list[Scene]:
    """Returns all the points of small scenes, or an even sample that fits in memory."""
    stride = _stride_for(sum(map(len, scenes)))
    return [scene.every(stride) for scene in scenes]


def _stride_for(count: int) -> int:
    return max(1, math.ceil(count / _MOST_SAMPLED))
