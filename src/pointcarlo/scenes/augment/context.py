"""What the kinds of augmentation know of the model that they train."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.checkpoint.inputs import InputField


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


def along(x: np.ndarray, y: np.ndarray, heading: float) -> np.ndarray:
    # Column by column: a matrix product would start BLAS threads in every loader process.
    return x * math.cos(heading) + y * math.sin(heading)
