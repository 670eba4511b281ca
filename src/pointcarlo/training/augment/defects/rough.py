"""The kind `rough`: the imprecise heights of an old sensor or a drone."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import Context


def roughen(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    z = crop.points[:, 2]
    z += rng.triangular(0.02, 0.05, 0.18) * rng.standard_normal(len(z), dtype=np.float32)
    if rng.random() < 0.1:  # stored in decimetres
        z[:] = z.round(1)
    return crop
