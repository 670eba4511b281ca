"""The kind `clouds`: a cloud, smoke or a bank of fog, of class 7, and the shadow under it."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    NOISE,
    AugmentContext,
    echoes,
    highest_nearby,
    joined,
    log_uniform,
    normals,
    only,
    patches,
    uniform,
)

# Closer to what stands under it, fog could be taken for twigs.
_LEAST_CLEARANCE = 4.0


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not len(crop.points):
        return crop
    (x, y, z), centre = crop.points.T, rng.choice(crop.points)
    radius = log_uniform(rng, 6, 80)
    thickness = np.exp(-(np.square(x - centre[0]) + np.square(y - centre[1])) / (2 * radius**2))
    if rng.random() < 0.6:
        thickness *= np.clip(3 * patches(crop.points, radius * uniform(rng, 0.2, 1), rng) - 1, 0, 1)
    draws = rng.random(len(z), dtype=np.float32)
    rows = np.flatnonzero(draws < thickness * log_uniform(rng, 0.02, 0.9))

    altitude = log_uniform(rng, 8, 400)
    points, depth = crop.points[rows], min(log_uniform(rng, 0.7, 12), altitude / 3)
    billows = patches(points, log_uniform(rng, 6, 40), rng) * depth * uniform(rng, 0, 3)
    points[:, 2] = centre[2] + altitude + billows + depth * normals(len(rows), rng)
    is_clear = points[:, 2] > highest_nearby(crop.points, 6)[rows] + _LEAST_CLEARANCE
    cloud = echoes(crop, rows[is_clear], points[is_clear], NOISE)
    context.returns.make_single(cloud.values, np.arange(len(cloud.points)))
    if rng.random() < 0.5:  # a thin cloud lets the pulses through
        known = np.flatnonzero(cloud.values.any(axis=1))
        context.returns.set(cloud.values, known, 1, rng.integers(1, 4, len(known)))
        return joined(crop, cloud)
    return joined(only(crop, draws >= thickness * uniform(rng, 0.3, 1.3)), cloud)
