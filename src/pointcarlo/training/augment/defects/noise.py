"""The kind `noise`: stray echoes under the ground and in the air, alone, in clusters and in sheets.

They are of class 7, so a model without that class sees them and is not scored on them.
"""

import math

import numpy as np

from pointcarlo.classes import GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    NOISE,
    AugmentContext,
    echoes,
    highest_nearby,
    joined,
    log_uniform,
)

# Strays lie this far under the ground, or over the highest point nearby. Any closer, an echo
# could be a true one.
_DEPTHS, _CLEARANCES = (0.8, 80), (6, 200)
_CELL = 10
_EVEN_SHARE, _LEVEL_SHARE = 0.5, 0.35


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    ground, every = np.flatnonzero(crop.targets == GROUND), np.arange(len(crop.points))
    parts = []
    for is_low, sources, chance in ((True, ground, 0.8), (False, every, 0.5)):
        if not len(sources) or rng.random() > chance:
            continue
        count = math.ceil(log_uniform(rng, 0.0002, 0.03) * len(every))
        if rng.random() < _EVEN_SHARE:  # a crop's points thin out from its middle
            chances = np.square(crop.points[sources, :2], dtype=np.float64).sum(axis=1) + 100
            sources = rng.choice(sources, count, p=chances / chances.sum())
        rows, offsets = _scatter(sources, count, _DEPTHS if is_low else _CLEARANCES, rng)
        points = crop.points[rows] + offsets * (1, 1, -1 if is_low else 1)
        if rng.random() < _LEVEL_SHARE:  # a band in the sensor's range, which ignores the terrain
            heights = crop.points[:, 2]
            points[:, 2] += (heights.min() if is_low else heights.max()) - crop.points[rows, 2]
        elif not is_low:
            points[:, 2] += highest_nearby(crop.points, _CELL)[rows] - crop.points[rows, 2]
        parts.append(strays := echoes(crop, rows, points, NOISE))
        if rng.random() < 0.6:
            context.returns.make_single(strays.values, np.arange(len(rows)))
        elif rng.random() < 0.5:
            strays.values[:] = crop.values[rng.choice(every, len(rows))]
    return joined(crop, *parts)


def _scatter(
    sources: np.ndarray, count: int, limits: tuple[float, float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows that strays start from, and their offsets, with z within `limits`."""
    least, most = limits
    near = log_uniform(rng, least, 4 * least)
    far = 2 * near * (most / 2 / near) ** math.sqrt(rng.random())
    rows, form = rng.choice(sources, count), rng.random()
    distances = rng.uniform(near, far, count)
    spread = np.array([1.0, 1.0, 0.0]) * rng.choice([0, 0.5])
    if form < 0.25:  # flocks, dust, and reflections from glass or water
        leaders = rng.integers(math.ceil(count / log_uniform(rng, 3, 80)), size=count)
        rows, distances = rows[leaders], distances[leaders] + 2 * least
        spread = log_uniform(rng, 0.2, 3) * rng.uniform(0.3, 1, 3)
    elif form < 0.4:  # haze, or echoes that were given to the wrong pulse
        distances[:] = rng.uniform(near, far) + 2 * least
        spread[2] = log_uniform(rng, 0.05, 2)
    offsets = spread * rng.standard_normal((count, 3))
    offsets[:, 2] = np.maximum(offsets[:, 2] + distances, least)
    return rows, offsets
