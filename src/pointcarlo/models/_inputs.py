"""What a network is told about each point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# A field's outliers are cut off this many standard deviations from its mean.
_FIELD_LIMIT = 8.0
# A cell's key is column * _COLUMN_STRIDE + row.
_COLUMN_STRIDE = 1 << 32


@dataclass(frozen=True)
class InputField:
    """A field of the file, given to the network as (value - offset) / scale.

    `default` stands in where a file lacks the field; None makes the field required.
    """

    name: str
    offset: float
    scale: float
    default: float | None


@dataclass(frozen=True)
class Inputs:
    """A constant, the height above the lowest point nearby at several scales, and file fields."""

    fields: tuple[InputField, ...]
    height_cells: tuple[float, ...]
    height_scale: float

    @property
    def channels(self) -> int:
        return 1 + len(self.height_cells) + len(self.fields)

    @property
    def defaults(self) -> dict[str, float | None]:
        return {field.name: field.default for field in self.fields}

    def features(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """float32 [N, channels], from points [N, 3] and the fields' raw values [N, fields]."""
        columns = [np.ones(len(points), np.float32)]
        for heights in heights_above_lowest(points, self.height_cells):
            # The logarithm keeps both a kerb and a tower in range.
            columns.append(np.log1p(heights / self.height_scale))
        for field, raw in zip(self.fields, values.T, strict=True):
            scaled = np.nan_to_num((raw - field.offset) / field.scale)
            columns.append(scaled.clip(-_FIELD_LIMIT, _FIELD_LIMIT))
        return np.stack(columns, axis=1, dtype=np.float32)


def cell_keys(points: np.ndarray, cell: float) -> np.ndarray:
    """Each point's square in plan, numbered so that a column's squares are consecutive.

    The grid is fixed to the coordinates' origin, so it is the same for every tile of a survey.
    """
    column, row = (np.floor(points[:, axis] / cell).astype(np.int64) for axis in (0, 1))
    return column * _COLUMN_STRIDE + row


def column_offsets(reach: int) -> np.ndarray:
    """What to add to a key to move it by -reach to reach columns."""
    return np.arange(-reach, reach + 1) * _COLUMN_STRIDE


def heights_above_lowest(points: np.ndarray, cells: Sequence[float]) -> Iterator[np.ndarray]:
    """For each cell size, each point's height above the lowest in the 3 × 3 squares around it.

    The sizes are multiples of the first, so all further work is on its squares and not on points.
    """
    if not cells:
        return
    keys, square_of_point, lowest = _lowest_in_squares(points, points[:, 2], cells[0])
    columns, rows = np.divmod(keys + _COLUMN_STRIDE // 2, _COLUMN_STRIDE)
    centres = (np.stack([columns, rows - _COLUMN_STRIDE // 2], axis=1) + 0.5) * cells[0]
    for cell in cells:
        keys, larger, own = _lowest_in_squares(centres, lowest, cell)
        around = own.copy()
        for offset in np.add.outer(column_offsets(1), [-1, 0, 1]).flat:
            found = np.searchsorted(keys, keys + offset).clip(max=len(keys) - 1)
            np.minimum(around, own[found], out=around, where=keys[found] == keys + offset)
        yield points[:, 2] - around[larger][square_of_point]


def _lowest_in_squares(
    plan: np.ndarray, heights: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    keys, square_of_point = np.unique(cell_keys(plan, cell), return_inverse=True)
    lowest = np.full(len(keys), np.inf, heights.dtype)
    np.minimum.at(lowest, square_of_point, heights)
    return keys, square_of_point, lowest
