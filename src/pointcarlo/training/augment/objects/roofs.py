"""The kind `steep-roofs`: buildings drawn upwards, as the roofs of snowy lands and spires are."""

import numpy as np

from pointcarlo.classes import BUILDING
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, uniform
from pointcarlo.training.augment.landforms import surface

# On steeper land, the ground under a building would bend its roof.
_MOST_RELIEF = 1.5
_LOWEST_EAVES = 2.5


def steepen(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    rows = np.flatnonzero(crop.targets == BUILDING)
    if not len(rows) or not surface.site(crop, rng):
        return crop
    floors = surface.ground_heights(crop)[rows]
    if floors.std() < _MOST_RELIEF:
        heights = crop.points[rows, 2] - floors.mean()
        crop.points[rows, 2] += np.maximum(heights - _LOWEST_EAVES, 0) * uniform(rng, 0.2, 0.9)
    return crop
