"""The step that tells when a scan is plainly not the airborne survey that a model was made for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.pipeline.steps.base import Step
from pointcarlo.progress import log
from pointcarlo.survey.store import StoredScene, cell_keys
from pointcarlo.tasks import SCENES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Site

_FEWEST_POINTS = 500
# In points/m². The model learnt from 0.1 to 80.
_SPARSEST, _DENSEST = 0.05, 400
_CELLS_EXAMINED, _POINTS_EXAMINED = 8, 10_000
_PATCHES, _PATCH = 32, 16
# From the air, little of a town's walls is seen, and density varies little.
_MOST_HIDDEN, _MOST_UNEVEN = 0.3, 4


@dataclass
class AirborneCheck(Step):
    scope = SCENES

    def is_asked_for(self, plan: Plan) -> bool:
        return plan.config.scenes.airborne

    def configure(self, plan: Plan) -> None:
        self._name = plan.config.name or "the model"

    def begin(self, site: Site) -> None:
        if doubt := unlike_airborne(site.own):
            log.warning("%s: %s is made for airborne surveys, and %s", site.name, self._name, doubt)


def unlike_airborne(scene: StoredScene) -> str | None:
    """Returns what speaks against it, judging by cells of the store that hold typical points."""
    if len(scene) < _FEWEST_POINTS:
        return None
    cells, counts = scene.cell_counts()
    order = counts.argsort()
    ranks = (np.arange(_CELLS_EXAMINED) + 0.5) / _CELLS_EXAMINED * len(scene)
    typical = order[counts[order].cumsum().searchsorted(ranks)]
    side, (lower, upper) = scene.store.cell, scene.box()
    sides = np.clip(upper - lower, side / 1000, side)
    density = np.median(counts[typical]) / sides.prod()
    if not _SPARSEST <= density <= _DENSEST:
        return f"this has {float(f'{density:.2g}'):,g} points/m²"

    chosen, repeats = np.unique(typical, return_counts=True)
    samples = [scene.read(np.stack([cell, cell]))["point"] for cell in cells[chosen]]
    rng = np.random.default_rng(0)
    samples = [s[rng.random(len(s)) * len(s) < _POINTS_EXAMINED] for s in samples]
    if (share := np.average([*map(_share_hidden, samples)], weights=repeats)) > _MOST_HIDDEN:
        return f"{share:.0%} of this is walls or ceilings, as in a terrestrial or indoor scan"
    if np.median(np.repeat([*map(_unevenness, samples)], repeats)) > _MOST_UNEVEN:
        return "these points crowd in a few places, as in a terrestrial scan"
    return None


def _share_hidden(points: np.ndarray) -> float:
    """Returns the share of points that an aircraft hardly sees: on walls, ceilings and floors."""
    if len(points) <= _PATCH:
        return 0.0
    local = (points - points[0]).astype(np.float32)
    x, y, z = (axis - axis[:: len(axis) // _PATCHES + 1, None] for axis in local.T)
    in_plan = x * x + y * y
    patches = local[(in_plan + z * z).argpartition(_PATCH)[:, :_PATCH]]
    patches -= patches.mean(axis=1, keepdims=True)
    spreads, axes = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
    is_wall = (spreads[:, 0] < 0.02 * spreads[:, 1]) & (np.abs(axes[:, 2, 0]) < 0.2)

    rises = np.abs(np.take_along_axis(z, in_plan.argpartition(_PATCH)[:, :_PATCH], axis=1))
    storey = rises.max(axis=1, keepdims=True)
    near, far = ((np.abs(rises - level) < 0.05).sum(axis=1) for level in (0, storey))
    has_ceiling = (storey[:, 0] > 2) & (np.minimum(near, far) >= 3) & (near + far == _PATCH)
    return float(np.mean(is_wall | has_ceiling))


def _unevenness(points: np.ndarray) -> float:
    """Returns how many times as full a typical point's column is as a typical column."""
    area = np.ptp(points[:, 0]) * np.ptp(points[:, 1])
    side = max(math.sqrt(_PATCH * area / len(points)), 1e-3)
    counts = np.unique(cell_keys(points, side), return_counts=True)[1]
    return float(np.median(counts.repeat(counts)) / max(np.median(counts), 3))
