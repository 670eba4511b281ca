"""The kind `terrain`: slopes, rolling land and banks. Lengths follow the spacing."""

import math

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, along, pick

_WITH_BANKS_SHARE = 0.3


def reshape(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    (x, y, z), spacing = np.ascontiguousarray(crop.points.T), context.spacing
    # A shear and not a tilt: walls and trunks stay upright on a slope.
    steepness = (0.02, 0.12, 0.4)[pick(rng, (0.6, 0.3, 0.1))]
    z *= rng.triangular(0.6, 1, 1.3) if "stretch" in context.kinds else 1
    z += x * rng.normal(0, steepness) + y * rng.normal(0, steepness)
    for _ in range(rng.integers(3)):
        wavelength = rng.uniform(4.5, 16) ** 2 * spacing
        turns = along(x, y, rng.uniform(0, 2 * math.pi)) / wavelength + rng.random()
        z += rng.uniform(0, 0.02) * wavelength * np.sin(2 * math.pi * turns)
    # Terraces, dikes and cuttings: raised and level, and yet no roof.
    for _ in range(rng.integers(1, 3) if rng.random() < _WITH_BANKS_SHARE else 0):
        place = along(x, y, rng.uniform(0, 2 * math.pi)) - rng.normal(0, 25) * spacing
        if rng.random() < 0.4:
            place = np.abs(place) - rng.uniform(4, 20) * spacing
        height = rng.uniform(-8, 8) * spacing
        z += height * np.clip(place / (abs(height) * rng.uniform(0.3, 2.5) + spacing / 2), 0, 1)
    crop.points[:, 2] = z
    return crop
