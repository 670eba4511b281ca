"""Whether labelled points bear out the meaning that the LAS standard gives their codes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.cells import Cells, find_cells
from pointcarlo.survey.scene import Scene

# Noise, water and bridges may lie under the ground beside them.
_MAY_LIE_LOWER = (7, 9, 17, 18)
_LAST_CODE_OF_A_SURFACE = 9
_POINTS_PER_CELL = 8
_FEWEST_CELLS = 3
_LOWEST_ROOF = 1.5


class Evidence(NamedTuple):
    contradicts: bool
    """Class 2 lies above other points, or is absent and the floor has a code that cannot be."""
    has_houses: bool
    """Class 2 is the lowest surface, and class 6 stands on it as high as buildings do."""


def examine(samples: Sequence[Scene], spacing: float) -> Evidence:
    """Classes are compared within cells of a few points, with an allowance for a slope."""
    rises, roofs, floors = [np.empty(0)], [np.empty(0)], Counter[int]()
    for points, _, codes in (sample for sample in samples if len(sample.points)):
        for side in spacing * 2.0 ** np.arange(6):
            cells = find_cells(points, side)
            if len(points) >= _POINTS_PER_CELL * len(cells.places):
                break
        z, is_ground = points[:, 2], codes == GROUND
        ground = _means(cells, z, is_ground)
        others = ~is_ground & ~np.isin(codes, _MAY_LIE_LOWER)
        rises.append(cells.least(np.where(others, z, np.inf)) - ground + side / 2)
        roofs.append(_means(cells, z, codes == BUILDING) - ground)
        floors.update(codes[z == cells.least(z)[cells.of_point]].tolist())

    rise, roof = (_median(np.concatenate(parts)) for parts in (rises, roofs))
    if np.isnan(rise):
        floor = max(floors, key=floors.__getitem__, default=GROUND)
        return Evidence(GROUND not in floors and floor > _LAST_CODE_OF_A_SURFACE, False)
    return Evidence(rise < 0, rise >= 0 and roof >= _LOWEST_ROOF)


def _means(cells: Cells, z: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    counts = cells.sums(chosen)
    return cells.sums(z * chosen) / np.where(counts, counts, np.nan)


def _median(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) >= _FEWEST_CELLS else np.nan
