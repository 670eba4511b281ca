"""Whether labelled points bear out the meaning that the LAS standard gives their codes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.survey.store import cell_keys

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
            keys, cells = np.unique(cell_keys(points, side), return_inverse=True)
            if len(points) >= _POINTS_PER_CELL * len(keys):
                break
        z, is_ground = points[:, 2], codes == GROUND
        ground = _means(cells, z, is_ground)
        others = ~is_ground & ~np.isin(codes, _MAY_LIE_LOWER)
        rises.append(_lowest(cells, z, others) - ground + side / 2)
        roofs.append(_means(cells, z, codes == BUILDING) - ground)
        floors.update(codes[z == _lowest(cells, z, True)[cells]].tolist())

    rise, roof = (_median(np.concatenate(parts)) for parts in (rises, roofs))
    if np.isnan(rise):
        floor = max(floors, key=floors.__getitem__, default=GROUND)
        return Evidence(GROUND not in floors and floor > _LAST_CODE_OF_A_SURFACE, False)
    return Evidence(rise < 0, rise >= 0 and roof >= _LOWEST_ROOF)


def _means(cells: np.ndarray, z: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    counts = np.bincount(cells, chosen)
    return np.bincount(cells, z * chosen) / np.where(counts, counts, np.nan)


def _lowest(cells: np.ndarray, z: np.ndarray, chosen: np.ndarray | bool) -> np.ndarray:
    lowest = np.full(cells.max() + 1, np.inf)
    np.minimum.at(lowest, cells, np.where(chosen, z, np.inf))
    return lowest


def _median(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) >= _FEWEST_CELLS else np.nan
