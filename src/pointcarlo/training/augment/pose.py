"""The kinds `turn`, `stretch` and `jitter`."""

import math

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext


def turn_and_stretch(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """Turns the crop about z, perhaps mirrors it, and scales each axis, in one linear map."""
    from pointcarlo.training.augment.cpu import turn

    angle, size = rng.uniform(0, 2 * math.pi), rng.uniform(0.7, 1.25)
    mirror = 1 if rng.random() < 0.5 else -1
    # `terrain` stretches heights by a factor of its own.
    scales = [
        *(size * rng.uniform(0.9, 1.1, 2)).tolist(),
        1 if "terrain" in context.kinds else size,
    ]
    if "turn" not in context.kinds:
        angle, mirror = 0, 1
    if "stretch" not in context.kinds:
        scales = [1, 1, 1]
    axes = [part(a) for a in (angle, angle + math.pi / 2) for part in (math.cos, math.sin)]
    factors = np.array([*axes, scales[0] * mirror, *scales[1:]], np.float32)
    turn(crop.points, factors, points := np.empty_like(crop.points))
    return crop._replace(points=points)


def jitter(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    deviation = rng.uniform(0, 0.05) * context.spacing
    noise = rng.standard_normal(crop.points.shape, dtype=np.float32)
    noise *= deviation
    return crop._replace(points=np.add(crop.points, noise, out=noise))
