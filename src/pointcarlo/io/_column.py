"""A field that a labelled copy receives."""

from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    """Values for one field, and what a new field of that name looks like."""

    field: str
    values: np.ndarray
    codes: np.ndarray | None
    """The class codes that may occur, or None for fractions."""
    dtype: np.dtype
    missing: int
