"""The kind `canopy`: crowns so dense, or a sensor so weak, that little under them is seen."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, highest_nearby, log_uniform, only

_LOWEST_CROWN = 1.0


def close(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not len(crop.points):
        return crop
    depths = highest_nearby(crop.points, rng.uniform(0.7, 1.5)) - crop.points[:, 2]
    depths = np.maximum(depths - _LOWEST_CROWN, 0) / log_uniform(rng, 0.3, 3)
    chances = np.maximum(np.exp(-depths), log_uniform(rng, 0.001, 0.1))
    crop = only(crop, rng.random(len(chances), dtype=np.float32) < chances)
    context.returns.make_single(
        crop.values, np.flatnonzero(rng.random(len(crop.points), dtype=np.float32) < rng.random())
    )
    return crop
