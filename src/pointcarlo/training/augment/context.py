"""What the kinds of augmentation share: the model that they train, and a little geometry."""

import math
from bisect import bisect
from collections.abc import Collection, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import VEGETATION
from pointcarlo.model_file.inputs import InputField
from pointcarlo.survey.scene import NO_LABEL, Scene

OTHER, NOISE, WATER, WIRE, TOWER, BRIDGE = 1, 7, 9, 14, 15, 17
_LAST_STANDARD_CODE = 18
# The shapes of roofs.
GABLED, HIPPED, LEANING, FLAT = range(4)


class Returns(NamedTuple):
    """The columns of a crop's values that hold the return numbers, if the model takes them."""

    number: int | None
    total: int | None

    def set(
        self,
        values: np.ndarray,
        rows: np.ndarray | slice,
        number: np.ndarray | int,
        total: np.ndarray | int,
    ) -> None:
        for column, value in ((self.number, number), (self.total, total)):
            if column is not None:
                values[:, column][rows] = value

    def make_single(self, values: np.ndarray, rows: np.ndarray) -> None:
        """Marks the rows as return 1 of 1, unless their file has no return numbers."""
        for column in (self.number, self.total):
            if column is not None:
                values[:, column][rows] = np.minimum(values[:, column][rows], 1)

    def split(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Gives the rows' pulses one more echo just before them, and returns its values."""
        if self.total is not None:
            values[:, self.total][rows] += values[:, self.total][rows] > 0
        earlier = values.take(rows, axis=0)
        if self.number is not None:
            values[:, self.number][rows] += values[:, self.number][rows] > 0
        return earlier

    def is_first(self, values: np.ndarray) -> np.ndarray:
        """Selects one point for each pulse, as far as the model's inputs tell."""
        return np.ones(len(values), bool) if self.number is None else values[:, self.number] <= 1


class AugmentContext(NamedTuple):
    """The kinds in use, and what they need to know of the model."""

    kinds: Collection[str]
    spacing: float
    fields: Sequence[InputField]
    codes: Sequence[int]
    """The model's classes. A crop's targets are still class codes."""

    @property
    def returns(self) -> Returns:
        columns = {field.name: column for column, field in enumerate(self.fields)}
        return Returns(columns.get("return_number"), columns.get("number_of_returns"))

    @property
    def vegetation(self) -> int:
        """The label of a simulated plant. It has none where plants are classed by their height."""
        return NO_LABEL if 3 in self.codes or 4 in self.codes else VEGETATION

    @property
    def other(self) -> int:
        """The label of a simulated car or pole. It has none where a user's own class may fit it."""
        return NO_LABEL if max(self.codes, default=0) > _LAST_STANDARD_CODE else OTHER


class Frame(NamedTuple):
    centre: np.ndarray
    heading: float

    def into(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        east, north = points[:, 0] - self.centre[0], points[:, 1] - self.centre[1]
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return east * cos + north * sin, north * cos - east * sin

    def out_of(self, along: np.ndarray, across: np.ndarray, z: np.ndarray) -> np.ndarray:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        east, north = along * cos - across * sin, along * sin + across * cos
        return np.stack([east + self.centre[0], north + self.centre[1], z], 1, dtype=np.float32)


class PlanView:
    """A crop's points as seen from above, laid out for finding those in many rectangles."""

    def __init__(self, points: np.ndarray) -> None:
        from pointcarlo.ops.runtime.simd import LANES
        from pointcarlo.training.augment.cpu import within

        size = math.ceil(len(points) / LANES) * LANES
        self._within, self._plan = within, np.full((2, size), np.nan, np.float32)
        self._plan[:, : len(points)] = points.T[:2]
        self._rows, self._places = np.empty(size, np.intp), np.empty((2, size))

    def within(
        self, frame: Frame, half_length: float, half_width: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows near the frame's centre, and their places [2, rows] in the frame.

        The next call overwrites both.
        """
        x, y, _ = frame.centre.tolist()
        box = x, y, math.cos(frame.heading), math.sin(frame.heading), half_length, half_width
        count = self._within(self._plan, box, self._rows, self._places)
        return self._rows[:count], self._places[:, :count]


def along(x: np.ndarray, y: np.ndarray, heading: float) -> np.ndarray:
    # Column by column: a matrix product would start BLAS threads in every loader process.
    return x * math.cos(heading) + y * math.sin(heading)


def uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Returns the same as `rng.uniform`, in a quarter of the time."""
    return low + (high - low) * rng.random()


def pick(rng: np.random.Generator, shares: Sequence[float]) -> int:
    """Returns the same as `rng.choice(len(shares), p=shares)`, in a tenth of the time."""
    return min(bisect(list(accumulate(shares)), rng.random()), len(shares) - 1)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def normals(shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Returns read-only standard normal float32 numbers, as a random slice of a table."""
    count, table = int(np.prod(shape)), _normal_table()
    if 2 * count > len(table):
        return rng.standard_normal(shape, dtype=np.float32)
    return table[rng.integers(len(table) - count) :][:count].reshape(shape)


def patches(points: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Returns for each point a random number from 0 to 1, which varies over `size` in plan."""
    from pointcarlo.training.augment.cpu import smooth_noise

    heading, found = uniform(rng, 0, 2 * math.pi), np.empty(len(points), np.float32)
    frame = math.cos(heading) / size, math.sin(heading) / size, rng.random(), rng.random()
    smooth_noise(rng.random((64, 64), dtype=np.float32), points, frame, found)
    return found


@cache
def _normal_table() -> np.ndarray:
    table = np.random.default_rng(0).standard_normal(1 << 19, dtype=np.float32)
    table.flags.writeable = False
    return table


def highest_nearby(points: np.ndarray, cell: float) -> np.ndarray:
    """Returns for each point the greatest height in its cell of a grid in plan."""
    column, row = (((axis - axis.min()) / cell).astype(np.intp) for axis in points.T[:2])
    cells = column * (row.max() + 1) + row
    highest = np.full(cells.max() + 1, -np.inf, np.float32)
    np.maximum.at(highest, cells, points[:, 2])
    return highest[cells]


def only(crop: Scene, stays: np.ndarray) -> Scene:
    """Returns a copy of the points in the mask."""
    from pointcarlo.training.augment.cpu import compress

    count = np.count_nonzero(stays)
    out = tuple(np.empty((count + 1, *array.shape[1:]), array.dtype) for array in crop)
    compress(stays, tuple(crop), out)
    return Scene(*(array[:count] for array in out))


def joined(*parts: Scene) -> Scene:
    return Scene(*map(np.concatenate, zip(*parts, strict=True)))


def echoes(crop: Scene, rows: np.ndarray, points: np.ndarray, code: int) -> Scene:
    """Returns new points of one class, with the fields of the crop's `rows`."""
    targets = np.full(len(rows), code, crop.targets.dtype)
    return Scene(points.astype(np.float32), crop.values.take(rows, axis=0), targets)
