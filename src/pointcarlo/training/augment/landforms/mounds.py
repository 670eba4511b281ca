"""The kind `mounds`: a knoll, a mesa, an embankment or an earthwork, with what grows on it.

Its sides are steeper in one direction than in another, or its top is uneven. No building is so.
"""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, log_uniform, patches
from pointcarlo.training.augment.landforms import surface

_WALLED_SHARE = 0.3


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    count = int(rng.choice([1, 1, 2, 3]))
    height, tread = log_uniform(rng, 1.5, 12), rng.uniform(0, 15)
    half_width = min(log_uniform(rng, 3, 45), 0.5 * surface.half_extent(crop) + 1)
    half_length, rounding = half_width * log_uniform(rng, 1, 5), half_width * rng.random() ** 0.5
    run, unevenness = log_uniform(rng, 0.6, 2.5), rng.uniform(0, 2.2)
    if is_walled := rng.random() < _WALLED_SHARE:
        unevenness, count = rng.uniform(2, 6), min(count, 2)
    lobes, phase = rng.integers(1, 4), rng.uniform(0, 2 * np.pi)
    bends = surface.winding(log_uniform(rng, 25, 120), rng)

    def steps(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        along, across = frame.into(np.stack([x, y], axis=1))
        from_top = surface.outside_box(along, across, half_length, half_width, rounding)
        upright = np.maximum(np.sin(lobes * np.arctan2(across, along) + phase) + 0.6 * is_walled, 0)
        face = height * run * np.exp(-unevenness * upright) + 0.05
        return surface.stairs(from_top + bends(x, y), count, face, tread)

    if surface.cuts_buildings(crop, steps):
        return crop
    if is_walled:  # banks of earth lie on it
        size, is_on_top = log_uniform(rng, 4, 14), steps(*crop.points.T[:2]) < count
        banks = np.clip(3 * patches(crop.points, size, rng) - rng.uniform(0.5, 1.6), 0, 1)
        crop.points[:, 2] += is_on_top * banks * size * rng.uniform(0.06, 0.3)
    return surface.carve(crop, steps, -height, rng)
