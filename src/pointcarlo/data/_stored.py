"""Scenes on disk, sorted into squares: neither memory nor a crop's cost grows with the survey."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.data._batch import IGNORED
from pointcarlo.data._disk_array import DiskArray
from pointcarlo.data._scenes import MAX_CLASSES, Scene
from pointcarlo.data._squares import COLUMN_STRIDE, square_keys

# In spacings of the finest level.
_INDEX_CELL = 10
_RUN_POINTS = 1 << 20
_MOST_SAMPLED = 2_000_000


class _Run(NamedTuple):
    """Consecutive points of a scene, sorted by the square that they lie in."""

    start: int
    size: int
    index_start: int
    """Where the index has the keys of its squares, and then the rows at which they begin."""
    squares: int
    box: np.ndarray
    counts: np.ndarray
    """For each class number, and last for the ignored points."""


class Store:
    """The points of all scenes.

    Classes are stored under the numbers that they arrive with. `targets` says what each number
    stands for, and `columns` which values are wanted; both may be set when all has been read.
    """

    def __init__(self, num_fields: int, spacing: float) -> None:
        self.cell = _INDEX_CELL * spacing
        self.targets = np.r_[np.arange(MAX_CLASSES), IGNORED]
        self.columns = list(range(num_fields))
        # `by_class` lists a run's rows in the order of their class numbers.
        point = [("point", "f8", 3), ("values", "f4", (num_fields,))]
        record = np.dtype([*point, ("number", "u2"), ("by_class", "u4")], align=True)
        self.records, self.index = DiskArray(record), DiskArray(np.dtype(np.int64))

    def add(self, pieces: Iterable[Scene]) -> "StoredScene":
        runs = []
        for piece in pieces:
            for start in range(0, len(piece.points), _RUN_POINTS):
                points, values, numbers = (part[start : start + _RUN_POINTS] for part in piece)
                records = np.zeros(len(points), self.records.dtype)
                records["point"], records["values"] = points, values
                records["number"] = np.where(numbers == IGNORED, MAX_CLASSES, numbers)
                runs.append(self.write(records, self.records.length, self.index.length))
        return StoredScene(self, runs)

    def write(self, records: np.ndarray, start: int, index_start: int) -> _Run:
        keys = square_keys(records["point"], self.cell)
        order = keys.argsort(kind="stable")
        keys, records = keys[order], records.take(order)
        records["by_class"] = records["number"].argsort(kind="stable")
        firsts = np.r_[0, np.flatnonzero(np.diff(keys)) + 1]
        self.records.write(start, records)
        self.index.write(index_start, np.r_[keys[firsts], start + firsts, start + len(keys)])
        box = np.array([[along.min(), along.max()] for along in records["point"].T[:2]]).T
        counts = np.bincount(records["number"], minlength=MAX_CLASSES + 1)
        return _Run(start, len(keys), index_start, len(firsts), box, counts)

    def scene_of(self, records: np.ndarray) -> Scene:
        values = records["values"].take(self.columns, axis=1)
        return Scene(records["point"].copy(), values, self.targets[records["number"]])


class StoredScene:
    """One file's points. Its rows are those of the store, and all that it returns are copies."""

    def __init__(self, store: Store, runs: list[_Run]) -> None:
        self._store, self._runs = store, runs

    def __len__(self) -> int:
        return sum(run.size for run in self._runs)

    def counts(self, num_classes: int = MAX_CLASSES) -> np.ndarray:
        counts, targets = np.zeros(num_classes, np.int64), self._store.targets
        kept = np.flatnonzero((targets != IGNORED) & (targets < num_classes))
        for run in self._runs:
            counts[targets[kept]] += run.counts[kept]
        return counts

    def take(self, rows: np.ndarray) -> Scene:
        return self._store.scene_of(self._store.records.view().take(rows))

    def offsets(self, rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """float32 [rows, 3]. Column by column, since NumPy is slow over rows of three."""
        points = self._store.records.view().take(rows)["point"]
        offsets = np.empty(points.shape, np.float32)
        for axis in range(3):
            np.subtract(points[:, axis], centre[axis], out=offsets[:, axis])
        return offsets

    def random_point(self, target: int, rng: np.random.Generator) -> np.ndarray:
        number = int(np.argmax(self._store.targets == target))
        ends = np.cumsum([run.counts[number] for run in self._runs])
        rank = rng.integers(ends[-1])
        chosen = int(ends.searchsorted(rank, side="right"))
        run, records = self._runs[chosen], self._store.records.view()
        place = run.start + run.counts[: number + 1].sum() - (ends[chosen] - rank)
        return records["point"][run.start + int(records["by_class"][place])].copy()

    def density_around(self, centre: np.ndarray) -> float:
        starts, ends = self._spans(centre, reach=1)
        return float((ends - starts).sum()) / (3 * self._store.cell) ** 2

    def rows_around(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The rows in a square that covers the disc, or an even sample if they are millions."""
        starts, ends = self._spans(centre, reach=math.ceil(radius / self._store.cell))
        step = stride_for(int((ends - starts).sum()))
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return np.concatenate([np.arange(start, end, step) for start, end in spans if start < end])

    def every(self, stride: int) -> Scene:
        parts = [self._records(run)[::stride].copy() for run in self._runs]
        return self._joined(parts)

    def cut_out(self, boxes: Sequence[np.ndarray]) -> list[Scene]:
        """Remove the points within each box [2, 2] in plan, and return them."""
        found: list[list[np.ndarray]] = [[] for _ in boxes]
        remaining = []
        for run in self._runs:
            if not any(_overlap(run.box, box) for box in boxes):
                remaining.append(run)
                continue
            records = self._records(run)
            for parts, (lower, upper) in zip(found, boxes, strict=True):
                x, y = records["point"].T[:2]
                inside = (x >= lower[0]) & (x <= upper[0]) & (y >= lower[1]) & (y <= upper[1])
                parts.append(records.compress(inside))
                records = records.compress(~inside)
            if len(records):
                remaining.append(self._store.write(records, run.start, run.index_start))
        self._runs = remaining
        return [self._joined(parts) for parts in found]

    def _records(self, run: _Run) -> np.ndarray:
        return self._store.records.view()[run.start : run.start + run.size]

    def _joined(self, parts: list[np.ndarray]) -> Scene:
        empty = np.empty(0, self._store.records.dtype)
        return self._store.scene_of(np.concatenate([empty, *parts]))

    def _spans(self, centre: np.ndarray, reach: int) -> np.ndarray:
        """[2, spans]: where each run's rows begin and end in each column of squares."""
        columns = np.arange(-reach, reach + 1) * COLUMN_STRIDE
        middles = square_keys(centre[None], self._store.cell) + columns
        bounds = np.stack([middles - reach, middles + reach + 1])
        index, spans = self._store.index.view(), []
        for run in self._runs:
            keys = index[run.index_start : run.index_start + run.squares]
            spans.append(index[run.index_start + run.squares + keys.searchsorted(bounds)])
        return np.concatenate(spans, axis=1)


def stride_for(count: int) -> int:
    return max(1, math.ceil(count / _MOST_SAMPLED))


def sample_of(scenes: Sequence[StoredScene]) -> list[Scene]:
    """All of small scenes; of a large survey, an even sample that fits in memory."""
    stride = stride_for(sum(map(len, scenes)))
    return [scene.every(stride) for scene in scenes]


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first[0] <= second[1]).all() and (second[0] <= first[1]).all())
