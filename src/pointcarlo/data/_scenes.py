"""Labelled points in memory."""

from typing import NamedTuple

import numpy as np

from pointcarlo.data._batch import IGNORED

MAX_CLASSES = 256


class Scene(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    """The input fields, as the file has them."""
    targets: np.ndarray
    """Indices into the list of class codes, or IGNORED. Ignored points still give context."""

    def take(self, rows: np.ndarray) -> "Scene":
        return Scene(*(array.take(rows, axis=0) for array in self))

    def counts(self, num_classes: int) -> np.ndarray:
        return np.bincount(self.targets[self.targets != IGNORED], minlength=num_classes)
