"""The step that refuses a scan which is plainly no outdoor survey, for a model that needs one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.pipeline.steps.base import Step
from pointcarlo.progress import log
from pointcarlo.tasks import SCENES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Site
    from pointcarlo.survey.store import StoredScene

_FEWEST_POINTS = 500
# In points/m². From the air, a glasshouse shows both its floor and its roof, but with fewer points
# than a scan from within.
_SPARSEST_INDOORS = 80
# In metres.
_LARGEST_OBJECT, _WIDEST_ROOM, _HIGHEST_ROOM, _LOWEST_CEILING = 2.5, 20.0, 6.0, 1.8
_CELLS_EXAMINED, _POINTS_EXAMINED = 8, 200_000
_POINTS_PER_COLUMN = 24


@dataclass
class OutdoorCheck(Step):
    """The default model refuses such a scan. One that the user has named only warns."""

    scope = SCENES

    def is_asked_for(self, plan: Plan) -> bool:
        return plan.config.scenes.airborne

    def configure(self, plan: Plan) -> None:
        self._name, self._refuses = plan.config.name or "the model", plan.is_default_model

    def begin(self, site: Site) -> None:
        if not (doubt := unlike_outdoors(site.own)):
            return
        message = f"{site.name}: {self._name} labels outdoor surveys, but {doubt}"
        if self._refuses:
            raise ValueError(
                f"{message}. If its unit is not the metre, give --units. For other kinds of scan, "
                "train a model with 'pointcarlo train segment' and name it with --model. To "
                f"label it anyway, give --model {self._name}"
            )
        log.warning("%s", message)


def unlike_outdoors(scene: StoredScene) -> str | None:
    """Returns what speaks against it, judging by cells of the store that hold typical points."""
    if len(scene) < _FEWEST_POINTS:
        return None
    cells, counts = scene.cell_counts()
    order = counts.argsort()
    ranks = (np.arange(_CELLS_EXAMINED) + 0.5) / _CELLS_EXAMINED * len(scene)
    typical = order[counts[order].cumsum().searchsorted(ranks)]
    side, extent = scene.store.cell, np.ptp(scene.box(), axis=0)
    density = np.median(counts[typical]) / np.clip(extent, side / 1000, side).prod()
    if extent.max() < _LARGEST_OBJECT:
        return f"this scan is only {extent.max():.2g} m wide"
    if density < _SPARSEST_INDOORS / 4:  # a room may fill a small part of a cell
        return None

    if extent.max() < _WIDEST_ROOM:
        samples = [scene.every(len(scene) // _POINTS_EXAMINED + 1).points]
    else:
        samples = [
            scene.read(np.stack([cell, cell]))["point"] for cell in cells[np.unique(typical)]
        ]
        samples = [points[:: len(points) // _POINTS_EXAMINED + 1] for points in samples]
    ceilings, walls = np.mean([_shares_indoors(points) for points in samples], axis=0)
    if ceilings > 0.4:
        return f"{ceilings:.0%} of this scan lies under a ceiling"
    if walls > 0.6 and extent.max() < _WIDEST_ROOM and np.ptp(samples[0][:, 2]) < _HIGHEST_ROOM:
        return "this scan has walls all round, like a room"
    return None


def _shares_indoors(points: np.ndarray) -> tuple[float, float]:
    """Returns the share of the area under a ceiling, and that of the outline which has a wall."""
    from pointcarlo.survey.cells import find_cells

    area = len(find_cells(points, 1.0).places)
    if len(points) < _SPARSEST_INDOORS * area:
        return 0.0, 0.0
    cells = find_cells(points, max(math.sqrt(_POINTS_PER_COLUMN * area / len(points)), 0.2))
    z, places = points[:, 2], cells.places - cells.places.min(axis=0)
    tops, bottoms = np.full((2, *places.max(axis=0) + 2), np.nan)
    tops[*places.T], bottoms[*places.T] = z[cells.lowest(-z)], z[cells.lowest(z)]
    # A ceiling is smooth, and a canopy is not.
    steps = np.maximum(*(np.abs(tops - np.roll(tops, 1, axis)) for axis in (0, 1)))
    is_tall = tops - bottoms > _LOWEST_CEILING
    ceilings = (is_tall & (steps < 0.06)).sum() / max(np.isfinite(steps).sum(), 1)

    # The outermost columns of each row and column, which are tall and mostly as high as each other.
    is_used, outline = np.isfinite(tops), np.zeros(tops.shape, bool)
    for axis in (0, 1):
        before = is_used.cumsum(axis)
        outline |= is_used & ((before == 1) | (before == before.max(axis, keepdims=True)))
    is_wall = (tops - bottoms > 1.5) & (np.abs(tops - np.median(tops[outline])) < 0.5)
    return float(ceilings), float(is_wall[outline].mean())
