"""The kind `rocks`: boulders, heaps, ruts and hummocks, which are all ground."""

import numpy as np

from pointcarlo.classes import BUILDING
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    BRIDGE,
    AugmentContext,
    log_uniform,
    patches,
    uniform,
)


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    size = log_uniform(rng, 1, 9)
    relief = patches(crop.points, size, rng) - 0.5
    relief += uniform(rng, 0, 0.35) * (patches(crop.points, size / 2.7, rng) - 0.5)
    if rng.random() < 0.4:  # heaps that stand apart
        relief = 2 * np.maximum(relief - uniform(rng, 0, 0.3), 0)
    if rng.random() < 0.5:
        relief *= np.clip(5 * patches(crop.points, 6 * size, rng) - 2, 0, 1)
    relief *= size * log_uniform(rng, 0.06, 0.6)
    crop.points[:, 2] += relief * ((crop.targets != BUILDING) & (crop.targets != BRIDGE))
    return crop
