"""The kind `photogrammetry`: the smooth outer surface that image matching makes of a scene."""

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    BRIDGE,
    WATER,
    AugmentContext,
    highest_nearby,
    log_uniform,
    only,
    patches,
    uniform,
)
from pointcarlo.training.augment.landforms import surface


def match(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not len(crop.points):
        return crop
    depths = highest_nearby(crop.points, uniform(rng, 0.5, 1.2)) - crop.points[:, 2]
    is_outer = (depths < uniform(rng, 0.8, 2)) & context.returns.is_first(crop.values)
    crop = only(crop, is_outer)
    z = crop.points[:, 2]
    # Crowns lose their twigs and gaps, and become lumps.
    if len(soft := np.flatnonzero(~np.isin(crop.targets, (GROUND, BUILDING, WATER, BRIDGE)))):
        means = surface.mean_heights(crop.points, soft, uniform(rng, 0.8, 1.6))
        z[soft] += np.clip(means[soft] - z[soft], -0.15, 2) * uniform(rng, 0.5, 1)
    warp(crop.points, rng)
    context.returns.set(crop.values, slice(None), *[(0, 0), (1, 1), (1, 0)][rng.integers(3)])
    return crop


def warp(points: np.ndarray, rng: np.random.Generator) -> None:
    """Adds the errors of image matching, which bend a surface and do not thicken it."""
    slanted = points + points[:, 2:] * rng.normal(0, 0.7, 3).astype(np.float32)
    size, error = log_uniform(rng, 0.4, 2.5), log_uniform(rng, 0.03, 0.25)
    for axis in range(3):
        points[:, axis] += error * (patches(slanted, size, rng) - 0.5)
