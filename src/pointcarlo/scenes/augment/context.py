"""What the kinds of augmentation share: the model that they train, and a little geometry."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.checkpoint.inputs import InputField
from pointcarlo.scenes.scene import Scene

OTHER, NOISE, WATER, WIRE, BRIDGE = 1, 7, 9, 14, 17


class Returns(NamedTuple):
    """The columns of a crop's values, where the model takes these fields."""

    number: int | None
    total: int | None

    def set(
        self,
        values: np.ndarray,
        rows: np.ndarray,
        number: np.ndarray | int,
        total: np.ndarray | int,
    ) -> None:
        for column, value in ((self.number, number), (self.total, total)):
            if column is not None:
                values[rows, column] = value

    def make_single(self, values: np.ndarray, rows: np.ndarray) -> None:
        """Return 1 of 1, but still 0 in a file that has no return numbers."""
        for column in (self.number, self.total):
            if column is not None:
                values[rows, column] = np.minimum(values[rows, column], 1)

    def is_first(self, values: np.ndarray) -> np.ndarray:
        """One point for each pulse, as far as the model's inputs tell."""
        return np.ones(len(values), bool) if self.number is None else values[:, self.number] <= 1


class Context(NamedTuple):
    kinds: Collection[str]
    spacing: float
    fields: Sequence[InputField]
    codes: Sequence[int]
    """The model's classes. A crop's targets are still class codes."""

    @property
    def returns(self) -> Returns:
        columns = {field.name: column for column, field in enumerate(self.fields)}
        return Returns(columns.get("return_number"), columns.get("number_of_returns"))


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


def along(x: np.ndarray, y: np.ndarray, heading: float) -> np.ndarray:
    # Column by column: a matrix product would start BLAS threads in every loader process.
    return x * math.cos(heading) + y * math.sin(heading)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def highest_nearby(points: np.ndarray, cell: float) -> np.ndarray:
    """For each point, the greatest height in its cell of a grid in plan."""
    column, row = (((axis - axis.min()) / cell).astype(np.intp) for axis in points.T[:2])
    cells = column * (row.max() + 1) + row
    highest = np.full(cells.max() + 1, -np.inf, np.float32)
    np.maximum.at(highest, cells, points[:, 2])
    return highest[cells]


def joined(*parts: Scene) -> Scene:
    return Scene(*map(np.concatenate, zip(*parts, strict=True)))


def echoes(crop: Scene, rows: np.ndarray, points: np.ndarray, code: int) -> Scene:
    """New points of one class, with the fields of the crop's `rows`."""
    targets = np.full(len(rows), code, crop.targets.dtype)
    return Scene(points.astype(np.float32), crop.values.take(rows, axis=0), targets)
