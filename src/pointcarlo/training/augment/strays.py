"""The kind `strays`: a few echoes far under the ground, which are not learnt."""

import numpy as np

from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment.context import AugmentContext


def sink(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if count := len(crop.points):
        rows = rng.integers(count, size=min(int(rng.integers(1, 6)), count // 100))
        crop.points[rows, 2] -= rng.uniform(5, 80, len(rows)) * context.spacing
        crop.targets[rows] = np.nan if crop.targets.dtype.kind == "f" else NO_LABEL
    return crop
