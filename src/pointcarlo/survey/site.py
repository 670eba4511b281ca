"""A file that has been read, and the blocks in which its points go through the pipeline."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from pointcarlo.survey.reader import Scale
from pointcarlo.survey.store import StoredScene

# The "row" of an adjacent file's point, in a block that labels some of those too.
ADJACENT_ROW = 2**32 - 1
# For a site's own file and then for each one around it, a mask of its occupied cells.
Wanted = Sequence[np.ndarray]


class Tiling(NamedTuple):
    """How a survey is stored and cut into blocks. Lengths are in metres.

    Attributes:
        cell: The side of the store's cells, of which a block is a rectangle.
        spacing: The finest detail that matters.
        margin: How far beyond a block all points are read.
        context: How far beyond it one point in each `voxel` is read, for a context branch.
        max_points: The most points in a block and the cells next to it.
        hidden: Points with these labels in their file do not go to the device.
    """

    cell: float
    spacing: float
    margin: float = 0.0
    context: float = 0.0
    voxel: float | None = None
    max_points: float = 1_250_000
    hidden: tuple[int, ...] = ()


@dataclass(frozen=True)
class Site:
    """One file's stored points, with those of the adjacent files.

    Attributes:
        count: The number of rows in the file, including those that are not stored.
        scale: The metres on the ground per metre of the map, along x and y.
        label_field: The field that the stored labels come from.
        notes: What the reader assumed or left out.
        has_unit: Whether the file or the user states the unit, which is otherwise assumed.
    """

    name: str
    count: int
    own: StoredScene
    around: Sequence[StoredScene] = ()
    scale: Scale = (1.0, 1.0)
    label_field: str = ""
    notes: Sequence[str] = ()
    has_unit: bool = True


@dataclass
class Block:
    """The points in one rectangle of a file, with named columns of one row for each point.

    On the device, these are tensors, and a margin follows the block's own points. On the host,
    they are arrays of the own points alone. There, "row" has each one's place in the file,
    "file_label" its label in the file, and "is_hidden" whether it was kept from the device.

    Attributes:
        points: float64 [N, 3] coordinates in metres.
        own: How many of the points are the block's own. They come first.
        finished: No later block of the file has a row before this one.
        whole: Results that belong to the whole file, such as a shape's class.
        report: A slow step calls this with the number of own points that it has just done.
    """

    points: Any
    columns: dict[str, Any]
    own: int
    finished: int = 0
    whole: dict[str, Any] = field(default_factory=dict)
    report: Callable[[int], None] = lambda count: None

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __setitem__(self, name: str, values: Any) -> None:
        self.columns[name] = values

    def take(self, rows: np.ndarray | slice) -> Self:
        """Returns these rows of a block on the host, all of which count as its own."""
        columns = {name: _rows_of(values, rows) for name, values in self.columns.items()}
        points = _rows_of(self.points, rows)
        return replace(self, points=points, columns=columns, own=len(points))

    def split(self, most: int) -> list[Self]:
        """Cuts a block on the host into even parts of at most so many points, without a copy."""
        count = max(1, math.ceil(self.own / most))
        ends = [self.own * part // count for part in range(count + 1)]
        parts = [self.take(slice(*rows)) for rows in pairwise(ends)]
        for part in parts[:-1]:
            part.finished = 0
        return parts


def _rows_of(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)


Blocks = Generator[Block, None, None]
# Takes a site through the pipeline's steps. Its blocks are finished as they are drawn.
Process = Callable[[Any], Blocks]
