"""Numbers for the squares of a grid in plan, in which a column's squares are consecutive."""

import numpy as np

COLUMN_STRIDE = 1 << 32


def square_keys(points: np.ndarray, side: float) -> np.ndarray:
    column, row = (np.floor(points[:, axis] / side).astype(np.int64) for axis in (0, 1))
    return column * COLUMN_STRIDE + row


def squares_of(keys: np.ndarray) -> np.ndarray:
    """int32 [N, 2]: each key's column and row."""
    columns, rows = np.divmod(keys + COLUMN_STRIDE // 2, COLUMN_STRIDE)
    return np.stack([columns, rows - COLUMN_STRIDE // 2], axis=1).astype(np.int32)
