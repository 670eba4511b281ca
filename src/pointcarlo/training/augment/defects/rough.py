"""The kind `rough`: the imprecise heights of an old sensor or a drone."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, normals


def roughen(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    z = crop.points[:, 2]
    z += rng.triangular(0.02, 0.05, 0.18) * normals(len(z), rng)
    if rng.random() < 0.4:  # errors in plan thicken steep roofs and walls
        crop.points[:, :2] += rng.uniform(0.03, 0.2) * normals((len(z), 2), rng)
    if rng.random() < 0.1:  # stored in decimetres
        z[:] = z.round(1)
    return crop
