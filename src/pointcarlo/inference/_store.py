"""One file's points in a temporary file, sorted so that any rectangle can be read back."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pointcarlo.data._files import LABEL_FIELDS, Columns, Source, check_colour
from pointcarlo.data._squares import square_keys, squares_of
from pointcarlo.inference._ahead import map_ahead
from pointcarlo.io import FileError, Scan
from pointcarlo.io._chunks import read_chunks
from pointcarlo.io._units import parse_units
from pointcarlo.models._description import Description

_RUN_POINTS = 1 << 20
_BYTES_KEPT_IN_MEMORY = 1 << 22


@dataclass(frozen=True)
class Reading:
    """How a file's points become a model's input."""

    description: Description
    columns: Columns = None
    units: str | None = None
    keep: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.units is not None:
            parse_units(self.units)


class NoRoomError(FileError):
    """The temporary folder is full: the fault is not the file's."""


class _Run(NamedTuple):
    """Consecutive points of the file, sorted by the square of the plan that they lie in."""

    cells: np.ndarray
    """int32 [C, 2]: the column and row of each occupied square, ascending."""
    splits: np.ndarray
    """[C + 1]: where each square's records start in the temporary file."""


class Store:
    """Records with `point` in metres, input `values`, the `row` in the file, and a kept class.

    The squares are one margin wide. The temporary file has no name, so it goes with the process
    however that ends.
    """

    def __init__(
        self, source: Path | Scan, reading: Reading, on_piece: Callable[[], None] = lambda: None
    ) -> None:
        self.name = "the scan" if isinstance(source, Scan) else str(source)
        self.notes: dict[str, None] = {}
        self.count = 0
        self.kept_codes: set[int] = set()
        self.box = np.array([[np.inf] * 2, [-np.inf] * 2])
        self._reading = reading
        self._defaults = reading.description.inputs.defaults
        self._side = reading.description.scenes.margin
        kept = [("code", "i4"), ("is_kept", "?")] if reading.keep else []
        self._record = np.dtype(
            [("point", "f8", 3), ("values", "f4", (len(self._defaults),)), ("row", "u4"), *kept],
            align=True,
        )
        self._runs: list[_Run] = []
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(_BYTES_KEPT_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self.size = 0

        wanted = [*self._defaults, *(LABEL_FIELDS if reading.keep else ())]
        scans: Iterable[Scan] = (
            [source] if isinstance(source, Scan) else read_chunks(source, wanted, reading.columns)
        )
        self._has_values = np.zeros(len(self._defaults), bool)
        for runs in map_ahead(self._add, self._numbered(scans, source)):
            on_piece()
            self._runs += runs
        if self._runs:
            check_colour(self.name, self._defaults, self._has_values)

    def cell_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The occupied squares [C, 2], and the number of points in each."""
        keys, counts = np.empty(0, np.int64), np.empty(0, np.int64)
        for run in self._runs:
            keys, places = np.unique(np.r_[keys, square_keys(run.cells, 1)], return_inverse=True)
            counts = np.bincount(places, np.r_[counts, np.diff(run.splits)]).astype(np.int64)
        return squares_of(keys), counts

    def read(self, box: np.ndarray, hole: np.ndarray | None = None) -> np.ndarray:
        """The records in a rectangle of squares, from its first to its last, but not in `hole`."""
        spans = []
        for cells, splits in self._runs:
            first, stop = cells[:, 0].searchsorted(np.array([box[0, 0], box[1, 0] + 1], np.int32))
            if first == stop:
                continue
            inside = _within(cells[first:stop], box)
            if hole is not None:
                inside &= ~_within(cells[first:stop], hole)
            edges = np.flatnonzero(np.diff(inside, prepend=False, append=False))
            spans += splits[first + edges].reshape(-1, 2).tolist()
        size = self._record.itemsize
        ends = np.cumsum([0, *(size * (stop - start) for start, stop in spans)])
        data = np.empty(ends[-1], np.uint8)
        with self._lock:
            for (start, _), (begin, end) in zip(spans, pairwise(ends), strict=True):
                self._file.seek(start * size)
                self._file.readinto(data[begin:end].data)
        return data.view(self._record)

    def _numbered(self, scans: Iterable[Scan], origin: Path | Scan) -> Iterator[tuple[int, Scan]]:
        for scan in scans:
            if not isinstance(origin, Scan):
                self.notes |= dict.fromkeys(scan.notes)
            if not len(scan):  # a piece that has every field, so that an error can list them
                self._add((0, scan))
                continue
            yield self.count, scan
            self.count += len(scan)

    def _add(self, piece: tuple[int, Scan]) -> list[_Run]:
        first_row, scan = piece
        source = Source(scan, name=self.name, on_note=self.notes.setdefault)
        # The first piece settles that they are metres: a short last one may look like degrees.
        units = self._reading.units or ("m" if first_row and scan.crs is None else None)
        parts = {
            "point": source.metres(self._reading.description.scenes.decimals, units),
            "values": source.unchecked_values(self._defaults),
            "row": first_row + np.flatnonzero(source.finite),
        }
        if self._reading.keep:
            codes, known = source.labels(source.label_field(), "for the classes to keep")
            parts |= {"code": codes, "is_kept": known & np.isin(codes, self._reading.keep)}
        starts = range(0, len(parts["row"]), _RUN_POINTS)
        return [
            self._write_run({name: part[start:][:_RUN_POINTS] for name, part in parts.items()})
            for start in starts
        ]

    def _write_run(self, parts: dict[str, np.ndarray]) -> _Run:
        keys = square_keys(parts["point"], self._side)
        order = keys.argsort(kind="stable")
        keys = keys.take(order)
        records = np.zeros(len(keys), self._record)
        for name, values in parts.items():
            records[name] = values
        bounds = np.transpose([(along.min(), along.max()) for along in parts["point"].T[:2]])
        first = self._append(records.take(order), bounds)
        splits = np.r_[0, np.flatnonzero(keys[1:] != keys[:-1]) + 1, len(keys)]
        cells = np.asfortranarray(squares_of(keys[splits[:-1]]))
        return _Run(cells, (splits + first).astype(np.uint32))

    def _append(self, records: np.ndarray, bounds: np.ndarray) -> int:
        """Returns the first one's place. Pieces arrive from several threads, in any order."""
        has_values = np.array([column.any() for column in records["values"].T], bool)
        kept = np.unique(records["code"][records["is_kept"]]).tolist() if self._reading.keep else []
        with self._lock:
            try:
                self._file.write(records.view(np.uint8).data)
                self._file.flush()
            except OSError as error:
                raise NoRoomError(
                    self.name,
                    f"its points do not fit in the temporary folder {tempfile.gettempdir()} "
                    f"({error.strerror}); set TMPDIR to another",
                ) from error
            self.box = np.array([np.fmin(self.box[0], bounds[0]), np.fmax(self.box[1], bounds[1])])
            self._has_values |= has_values
            self.kept_codes.update(kept)
            self.size += records.nbytes
            return self.size // records.itemsize - len(records)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries a failed write once more
        file.close()


def _within(cells: np.ndarray, box: np.ndarray) -> np.ndarray:
    return ((cells >= box[0]) & (cells <= box[1])).all(axis=1)
