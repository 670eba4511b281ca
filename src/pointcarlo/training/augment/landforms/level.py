"""The kind `level`: heights that were normalised to the ground, and bare plains."""

import numpy as np

from pointcarlo.classes import GROUND
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment.context import AugmentContext
from pointcarlo.training.augment.landforms import surface

_BARE_SHARE = 0.45
# The grid of the ground is no more exact than this.
_DOUBTFUL_HEIGHT = 0.15


def flatten(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not surface.site(crop, rng):
        return crop
    x, y, z = crop.points.T
    plain = surface.roughness(len(z), rng) * (rng.random() < 0.7)
    if rng.random() < _BARE_SHARE:
        if rng.random() < 0.5:
            plain += x * rng.normal(0, 0.03) + surface.winding(80, rng)(x, y) * rng.uniform(0, 0.3)
        return surface.cover(crop, context, np.ones(len(z), bool), plain, GROUND)
    is_ground = crop.targets == GROUND
    z[:] = np.where(is_ground, plain, np.maximum(z - surface.ground_heights(crop), 0))
    crop.targets[~is_ground & (z < _DOUBTFUL_HEIGHT)] = NO_LABEL
    return crop
