"""The scene reader: a file in chunks, in metres, with its input fields and labels.

Training, labelling and scoring all read through it. It alone knows units, withheld points and
missing fields.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from pointcarlo.catalogue.entry import Entry, passed_over
from pointcarlo.catalogue.source import Columns, Source, check_colour
from pointcarlo.classes import AS_THEY_ARE, Relabelling
from pointcarlo.io import FileError, Scan
from pointcarlo.io.fields import common_name
from pointcarlo.io.strays import typical_point
from pointcarlo.io.units import ground_scale, look_like_degrees, parse_units, unit_lengths
from pointcarlo.survey.scene import NO_LABEL, WITHHELD
from pointcarlo.threads import map_ahead

Result = TypeVar("Result")
Scale = tuple[float, float]

# Returns count from 1, so 0 can stand for "not recorded", as it does in LAS files.
RETURNS = {"return_number": 0.0, "number_of_returns": 0.0}
# Coordinates in steps of their rounding. Beyond this, the cells of a plan cannot be numbered.
_MAX_STEPS = 1e11
# A carried float64 is stored as 16-bit words, since float32 holds those exactly.
_WORDS = 4
_EARTH_RADII = (6.35e6, 6.39e6)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a file's points become a model's input.

    Attributes:
        fields: The input fields, each with the value that stands in for it, if it may be missing.
        origins: What is subtracted from some of them.
        carried: Further fields. Each follows the values as four columns, which `unpacked` reads.
        decimals: Coordinates are rounded, so that the file's unit leaves no trace in the sampling.
        label_fields: The first of these that a file has gives the labels.
        needs_labels: If not, a file without classes in such a field has no labels.
        has_classes: Whether labels are class codes, and not any numbers.
        keeps_withheld: Withheld points come too, labelled WITHHELD.
        in_metres: If not, coordinates stay as the file has them.
    """

    fields: Mapping[str, float | None] = field(default_factory=dict)
    origins: Mapping[str, float] = field(default_factory=dict)
    carried: tuple[str, ...] = ()
    decimals: int | None = None
    columns: Columns = None
    units: str | None = None
    label_fields: tuple[str, ...] = ()
    label_purpose: str = "which is needed for the labels (--label-field names another field)"
    needs_labels: bool = True
    has_classes: bool = True
    relabelling: Relabelling = AS_THEY_ARE
    keeps_withheld: bool = False
    in_metres: bool = True

    def __post_init__(self) -> None:
        if self.units is not None:
            parse_units(self.units)

    @property
    def columns_of_values(self) -> int:
        return len(self.fields) + _WORDS * len(self.carried)

    def unit_lengths(self, scan: Scan) -> np.ndarray:
        lengths = unit_lengths(scan, self.units)
        return np.ones(3) if lengths is None else lengths


class Chunk(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    """Each point's place in the file."""


def unpacked(columns: np.ndarray) -> np.ndarray:
    """Returns the carried fields, as float64 [N, fields], from their columns among the values."""
    return columns.astype(np.uint16, order="C").view(np.float64)


class SceneReader:
    """Reads one file once. Its attributes then tell what it found.

    `scale` is the metres on the ground per metre of the map. By default it is the file's own. A
    file that is read as the margin of another must be given that one's.
    """

    def __init__(self, entry: Entry, reading: Reading, scale: Scale | None = None) -> None:
        self.name, self.count, self.label_field = str(entry.path), 0, ""
        self.notes: list[str] = []
        self.float_fields: set[str] = set()
        self.scale, self.has_unit = scale, True
        self._entry, self._reading = entry, reading

    def map(
        self, function: Callable[[Chunk], Result], threads: int | None = None
    ) -> Iterator[Result]:
        """Yields `function` of each chunk, in order. It runs on threads beside the decoder."""

        def work(item: tuple[int, Scan, np.ndarray]) -> tuple[Result, list[int]]:
            chunk, finite, withheld = self._convert(*item)
            return function(chunk), [finite, withheld, *(column.any() for column in chunk.values.T)]

        totals = np.zeros(2 + self._reading.columns_of_values, int)
        for result, tally in map_ahead(work, self._scans(), threads):
            totals += tally
            yield result
        finite, withheld, *has_values = totals.tolist()
        self.notes += passed_over(self.count - finite)
        if withheld:
            self.notes.append(f"{withheld:,} points are flagged as withheld, and are skipped")
        if finite > withheld:
            check_colour(self.name, self._reading.fields, has_values[: len(self._reading.fields)])

    def _scans(self) -> Iterator[tuple[int, Scan, np.ndarray]]:
        """Yields each chunk with its first row, and the factors that take it to metres."""
        reading = self._reading
        factors = None if reading.in_metres else np.ones(3)
        names = {*reading.fields, *reading.carried, *reading.label_fields, "withheld"}
        names.update(RETURNS if RETURNS.keys() & reading.fields.keys() else ())
        scans = self._entry.chunks({*names, *map(common_name, names)}, reading.columns)
        for number, scan in enumerate(scans):
            if number == 0:
                lengths = self._begin(scan)
            # The first points settle it for the file: a short last chunk may look like degrees.
            if factors is None and len(points := Source(scan).points()):
                factors = lengths * [*self._settle(scan, points), 1]
            yield self.count, scan, lengths if factors is None else factors
            self.count += len(scan)

    def _begin(self, scan: Scan) -> np.ndarray:
        reading = self._reading
        self.notes += scan.notes
        if reading.label_fields:
            self.label_field = Source(scan).label_field(reading.label_fields)
        if not reading.in_metres:
            return np.ones(3)
        try:
            if unit_lengths(scan, reading.units) is None:
                self.has_unit = False
                self.notes.append(
                    "no coordinate system is given, so the unit is assumed to be the metre"
                )
        except ValueError as error:
            raise FileError(self.name, str(error)) from None
        return reading.unit_lengths(scan)

    def _settle(self, scan: Scan, points: np.ndarray) -> Scale:
        """`--units` overrides a coordinate system, unless the points plainly bear that out."""
        crs, has_units, middle = scan.crs, self._reading.units is not None, typical_point(points)
        if (crs.is_geographic if crs else not has_units) and look_like_degrees(points):
            remedy = "" if crs else " or, if they are really lengths, give --units"
            raise FileError(
                self.name,
                "its coordinates look like degrees of longitude and latitude; reproject it to a "
                f"projected CRS such as UTM{remedy}",
            )
        if crs and crs.is_geocentric and _EARTH_RADII[0] < np.linalg.norm(middle) < _EARTH_RADII[1]:
            raise FileError(
                self.name, "its coordinates are geocentric, so z is not up; reproject it"
            )
        if self.scale is None:
            self.scale = (1.0, 1.0) if has_units else ground_scale(scan, *middle[:2])
        if self.scale != (1.0, 1.0):
            self.notes.append(
                f"a metre of its projection is {self.scale[0]:.3g} m on the ground, so distances "
                "are corrected by that factor"
            )
        return self.scale

    def _convert(self, first_row: int, scan: Scan, factors: np.ndarray) -> tuple[Chunk, int, int]:
        """Returns the chunk, how many of its points are finite, and how many of those withheld."""
        reading, source = self._reading, Source(scan, self.name)
        finite, flags = int(source.usable.sum()), scan.fields.get("withheld")
        if flags is None or flags.ndim != 1 or flags.dtype.kind not in "biuf":
            flags = np.zeros(len(scan), bool)
        withheld = source.usable & (flags > 0)
        if not reading.keeps_withheld:
            source.usable &= ~withheld
        rows = np.flatnonzero(source.usable)
        points, labels = self._rounded(source.points() * factors), self._labels(source, len(rows))
        if reading.keeps_withheld:
            labels = np.where(withheld[rows], np.int32(WITHHELD), labels)
        return (
            Chunk(points, self._values(source), labels, first_row + rows),
            finite,
            int(withheld.sum()),
        )

    def _rounded(self, points: np.ndarray) -> np.ndarray:
        if (decimals := self._reading.decimals) is None:
            return points
        farthest, limit = (
            max(points.max(initial=0), -points.min(initial=0)),
            _MAX_STEPS / 10**decimals,
        )
        if farthest > limit:
            raise FileError(
                self.name,
                f"a coordinate of {farthest:.3g} m is past the limit of {limit:.0e} m at this "
                "spacing; remove stray points, or subtract an origin",
            )
        return points.round(decimals, out=points)

    def _values(self, source: Source) -> np.ndarray:
        """A return number without the count, or the other way round, says nothing."""
        fields = self._reading.fields
        values = source.values(fields, self._reading.origins)
        columns = [column for column, name in enumerate(fields) if name in RETURNS]
        if len(columns) == len(RETURNS):
            unknown = np.flatnonzero(~((values[:, columns[0]] > 0) & (values[:, columns[1]] > 0)))
            values[unknown[:, None], columns] = 0
        carried = [self._packed(source, name) for name in self._reading.carried]
        return np.hstack([values, *carried], dtype=np.float32) if carried else values

    def _packed(self, source: Source, name: str) -> np.ndarray:
        values = source.field(name, "which was asked for in fields")
        wide = values.astype(np.float64)
        if values.dtype.kind == "f":
            self.float_fields.add(name)
        elif (np.abs(wide) >= 2**53).any():
            raise FileError(
                self.name,
                f"field {name!r} has numbers of 2**53 or more, which cannot be carried exactly",
            )
        return wide.view(np.uint16).reshape(-1, _WORDS)

    def _labels(self, source: Source, count: int) -> np.ndarray:
        reading = self._reading
        if not reading.label_fields:
            return np.broadcast_to(np.int32(NO_LABEL), count)
        if not reading.has_classes:
            numbers = source.field(self.label_field, reading.label_purpose).astype(np.float64)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        try:
            codes, known = source.labels(self.label_field, reading.label_purpose)
        except FileError:
            if reading.needs_labels:
                raise
            return np.broadcast_to(np.int32(NO_LABEL), count)
        return np.where(known, reading.relabelling.merged(codes), NO_LABEL).astype(np.int32)
