"""What the tasks on whole shapes share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from torch import Tensor

from pointcarlo.io import FileError
from pointcarlo.model_file.config import Config
from pointcarlo.shapes.reader import SPARE_POINTS, Shape, ShapeReader
from pointcarlo.tasks.base import AnyScores, Task


class ShapeTask(Task):
    """A task on shapes of size 1.

    Attributes:
        points: The default of that option.
        spacings: The levels of a network that takes them.
        per_point: Whether the network gives a row for each point, or one for each shape.
        learns_normals: Whether they are the targets, so that every shape needs them.
        compared_network: The small network on which `compare` tries the weightings.
    """

    batch_points = (16_384, 65_536)
    points = 2048
    spacings: ClassVar[Sequence[float]]
    per_point = True
    learns_normals = False
    compared_network: str

    def describe(self, base: Config, training: Sequence[Shape]) -> Config:
        """Adds to a config the classes that the shapes decide."""
        return base

    def targets(self, config: Config, shape: Shape) -> np.ndarray:
        """Returns the index of the right output, or IGNORED, for each of the network's rows."""
        return np.empty(0, np.int64)

    @abstractmethod
    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        """Returns the result for one cloud."""

    @abstractmethod
    def score(
        self, config: Config, shapes: Sequence[Shape], results: Sequence[np.ndarray]
    ) -> AnyScores: ...

    def reader(self, config: Config, labels: tuple[str, ...] = ()) -> ShapeReader:
        """With the fields that may hold the `labels`, it also reads the truth."""
        return ShapeReader(
            SPARE_POINTS * config.shapes.points,
            is_limited=not self.per_point,
            fields=config.inputs.defaults,
            origins=config.inputs.origins,
            needs_normals=config.shapes.takes_normals or (self.learns_normals and bool(labels)),
            label_fields=labels if config.label_field else (),
            relabelling=config.relabelling,
        )


def check_category(shape: Shape, config: Config) -> Shape:
    if (known := config.shapes.categories) and shape.category not in known:
        raise FileError(
            shape.name,
            f"its folder makes it a {shape.category!r}, which is not among the training "
            f"shapes' categories: {', '.join(known)}",
        )
    return shape
