"""The kind `water`: a pond, a river, a lake or the sea, of class 9.

Its surface is level, it lies under its banks, and it swallows many of its pulses.
"""

import math

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    BRIDGE,
    WATER,
    AugmentContext,
    Frame,
    along,
    log_uniform,
    only,
    patches,
    pick,
    uniform,
)
from pointcarlo.training.augment.landforms import surface

# Land with this much relief has shores of its own.
_LEAST_RELIEF = 3.0
_LOWEST_BRANCH = 2.0
# Calm water with no shore in sight cannot be told from a plain.
_MOST_FLOODED = 0.96


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    ground = surface.ground_heights(crop)
    low, high = np.quantile(ground[:: len(ground) // 500 + 1], [uniform(rng, 0.05, 0.6), 0.95])
    if high - low > _LEAST_RELIEF and rng.random() < 0.5:
        level = float(low)
        is_wet = np.where(crop.targets == GROUND, crop.points[:, 2], ground) < level
        is_near_shore = ground > level - 1
    else:
        bank = log_uniform(rng, 0.4, 8)
        level, inland = float(frame.centre[2]) - bank, _dig(crop, ground, frame, bank, rng)
        is_wet, is_near_shore = inland <= 0, inland > -uniform(rng, 0, 5)
    if is_wet.mean() > _MOST_FLOODED:
        return crop

    # Bridges stay, and so do the branches that overhang the shore.
    is_over = (crop.points[:, 2] > level + _LOWEST_BRANCH) & is_wet
    is_over &= (crop.targets == BRIDGE) | (
        is_near_shore & ~np.isin(crop.targets, (GROUND, BUILDING))
    )
    is_wet &= ~is_over
    is_seen = ~is_wet | (rng.random(len(is_wet), dtype=np.float32) < _echo_chances(crop, rng))
    crop = only(crop, is_seen)
    return surface.cover(crop, context, is_wet[is_seen], level + _waves(crop, rng), WATER)


def _dig(
    crop: Scene, ground: np.ndarray, frame: Frame, bank: float, rng: np.random.Generator
) -> np.ndarray:
    """Brings the land down to a new shore, and returns how far inland each point lies."""
    (x, y, z), (lengthwise, across) = crop.points.T, frame.into(crop.points)
    size = min(log_uniform(rng, 5, 90), 0.6 * surface.half_extent(crop) + 1)
    form = pick(rng, (0.3, 0.3, 0.25, 0.15))  # a pond, a river, a coast or an island
    if form in (0, 3):
        width = size * uniform(rng, 0.4, 1)
        inland = surface.outside_box(lengthwise, across, size, width, width * rng.random() ** 0.3)
        inland = -inland if form else inland
    else:
        inland = np.abs(across) - size / 2 if form == 1 else across + rng.normal(0, 15)
    inland = inland + surface.winding(log_uniform(rng, 25, 150), rng)(x, y)

    run = log_uniform(rng, 0.1, 25)  # from a quay or a cliff to a beach
    grading = np.clip(1 - inland / uniform(rng, 20, 60), 0, 1)
    shift = grading * (frame.centre[2] - ground)
    shift -= bank * np.clip(1 - inland / min(bank * run, 50), 0, 1)
    z += shift
    return inland


def _echo_chances(crop: Scene, rng: np.random.Generator) -> np.ndarray:
    """Returns each pulse's chance of an echo.

    Water gives most echoes straight under the aircraft, and where the wind ruffles it.
    """
    x, y, _ = crop.points.T
    chances = np.full(len(x), min(1, log_uniform(rng, 0.08, 2.5)), np.float32)
    if rng.random() < 0.5:
        place = along(x, y, uniform(rng, 0, math.pi)) - rng.normal(0, 30)
        chances *= 1.5 * np.exp(-np.square(place / log_uniform(rng, 12, 120)))
    if rng.random() < 0.45:
        ruffled = patches(crop.points, log_uniform(rng, 1.5, 30), rng) - uniform(rng, 0.1, 0.55)
        chances *= np.clip(ruffled * log_uniform(rng, 2, 10), 0.02, 1)
    return chances


def _waves(crop: Scene, rng: np.random.Generator) -> np.ndarray:
    heights = surface.roughness(len(crop.points), rng)
    if rng.random() < 0.4:
        x, y, _ = crop.points.T
        length = log_uniform(rng, 1.5, 45)
        phase = along(x, y, uniform(rng, 0, math.pi)) / length + patches(
            crop.points, 2 * length, rng
        )
        swell = np.sin(2 * math.pi * phase) * patches(crop.points, 1.5 * length, rng)
        heights += (swell + patches(crop.points, length / 3, rng) - 0.5) * (
            length**0.7 * uniform(rng, 0.005, 0.035)
        )
    return heights
