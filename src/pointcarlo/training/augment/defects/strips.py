"""The kind `strips`: flight lines that overlap, and do not quite agree."""

import math

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, along

_MOST_RISE = 0.3


def misalign(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    x, y, z = crop.points.T
    strips = 1 + (rng.random() < 0.2)
    for _ in range(strips):
        heading = rng.uniform(0, 2 * math.pi)
        draws = rng.random(len(x), dtype=np.float32)
        if rng.random() < 0.3:  # scan lines of one flight, between those of the other
            draws = along(x, y, heading + math.pi / 2) / rng.uniform(0.3, 2) % 1
        moves = draws < rng.uniform(0.2, 0.6)
        place = along(x, y, heading)
        if rng.random() < 0.3:  # the overlap ends within the crop
            moves &= place > rng.normal(0, 15)
        roll = rng.normal(0, 0.001) if rng.random() < 0.3 else 0
        rise = rng.uniform(0.04, _MOST_RISE / math.sqrt(strips)) * rng.choice([-1, 1]).item()
        z += moves * (rise + roll * place)
        if rng.random() < 0.5:
            east, north = rng.normal(0, rng.uniform(0.1, 0.45), 2).tolist()
            x += moves * np.float32(east)
            y += moves * np.float32(north)
    return crop
