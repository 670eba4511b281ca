"""The kind `narrow`: a profile, a corridor or a small plot, with nothing round it."""

import math

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, Frame, log_uniform, only, uniform

_FEWEST_POINTS = 100


def cut(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    along, across = Frame(np.zeros(3, np.float32), uniform(rng, 0, math.pi)).into(crop.points)
    if rng.random() < 0.65:
        stays = np.abs(across) < log_uniform(rng, 0.25, 12)
    else:
        stays = np.maximum(np.abs(along), np.abs(across)) < log_uniform(rng, 5, 25)
    return only(crop, stays) if np.count_nonzero(stays) >= _FEWEST_POINTS else crop
