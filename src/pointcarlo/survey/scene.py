"""Labelled points in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# In a column of class codes, this stands for a field's NaN.
NO_LABEL = -(2**31)
WITHHELD = NO_LABEL + 1


class Scene(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    """The input fields, as the file has them."""
    targets: np.ndarray
    """Class codes or numbers. In a finished training crop, these are the task's targets."""

    def take(self, rows: np.ndarray) -> "Scene":
        return Scene(*(array.take(rows, axis=0) for array in self))

    def counts(self, groups: Sequence[int]) -> np.ndarray:
        counts = count_groups(self.targets)
        return np.array([counts.get(group, 0) for group in groups])


def groups_of(labels: np.ndarray) -> np.ndarray:
    """Returns what crops and validation areas are balanced by: the class, or 0 for any number."""
    return np.where(np.isnan(labels), NO_LABEL, 0) if labels.dtype.kind == "f" else labels


def count_groups(labels: np.ndarray) -> dict[int, int]:
    """Returns the number of points in each group, in ascending order."""
    from pointcarlo.survey.cells import count_codes  # `--help` does without Numba

    if labels.dtype == np.int32:
        *usual, others = count_codes(np.require(labels, None, ["C", "W"])).tolist()
        if not others:
            return {code: count for code, count in enumerate(usual) if count}
    groups, counts = np.unique(groups_of(labels), return_counts=True)
    return dict(zip(groups.tolist(), counts.tolist(), strict=True))
