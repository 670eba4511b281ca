"""The kind `water`: a pond, a river or a shore, of class 9, which swallows many of its pulses."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import WATER, Context, log_uniform
from pointcarlo.training.augment.landforms import surface


def add(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    (x, y, z), (along, across) = crop.points.T, frame.into(crop.points)
    size = min(log_uniform(rng, 6, 80), 0.6 * surface.half_extent(crop) + 1)
    forms = np.hypot(along * rng.uniform(0.4, 1), across) - size, np.abs(across) - size / 2, across
    inland = forms[rng.integers(3)] + surface.winding(log_uniform(rng, 30, 150), rng)(x, y)

    bank, level = log_uniform(rng, 0.5, 4), float(frame.centre[2])
    grading = np.clip(1 - inland / 40, 0, 1) * (level + bank - surface.ground_heights(crop))
    z += grading - bank * np.clip(1 - inland / (bank * log_uniform(rng, 0.5, 8)), 0, 1)
    waves = np.sin(across / rng.uniform(0.5, 3) + np.sin(along / 5)) * rng.uniform(0, 0.3) ** 2
    heights = level + waves + surface.roughness(len(z), rng)
    # Water gives most echoes straight under the aircraft.
    chances = rng.uniform(0.1, 1.2) * np.exp(-np.square((along - rng.normal(0, 30)) / 80))
    seen = np.flatnonzero((inland > 0) | (rng.random(len(z)) < chances))
    return surface.cover(crop.take(seen), context, inland[seen] <= 0, heights[seen], WATER)
