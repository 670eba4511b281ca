"""The kinds `undergrowth` and `forests`: plants that take most of the ground's echoes."""

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment.context import (
    AugmentContext,
    echoes,
    joined,
    log_uniform,
    patches,
    uniform,
)
from pointcarlo.training.augment.landforms import surface

# An echo under the first height is still ground. Up to the second, producers disagree.
_HIGHEST_GROUND, _LOWEST_PLANT = 0.07, 0.2


def add_undergrowth(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """Adds grass, ferns, scrub or a farm's crop, from 0.25 to 3.5 m high."""
    if not len(rows := _plot(crop, rng)):
        return crop
    points, height = crop.points[rows], log_uniform(rng, 0.3, 3.5)
    clumps = patches(points, height**0.5 * log_uniform(rng, 0.8, 4), rng)
    unevenness = uniform(rng, 0.3, 1.8) if rng.random() < 0.8 else uniform(rng, 0, 0.3)
    tops = height * np.maximum(1 + unevenness * (clumps - 0.6), 0.05)
    tops *= 1 - rng.random() * patches(points, log_uniform(rng, 5, 30), rng) * min(unevenness, 1)
    depths = rng.random(len(rows), dtype=np.float32) ** log_uniform(rng, 0.7, 4)
    heights = tops * (1 - depths)
    # More pulses reach the ground between the clumps.
    reaching = log_uniform(rng, 0.03, 0.6) * (1 + uniform(rng, 0, 2) * (0.5 - clumps))
    is_plant = (rng.random(len(rows), dtype=np.float32) > reaching) & (heights > _HIGHEST_GROUND)
    rows, heights = rows[is_plant], heights[is_plant]
    crop.points[:, 2][rows] += heights
    crop.targets[rows] = np.where(heights < _LOWEST_PLANT, NO_LABEL, context.vegetation)
    return crop


def add_scrub(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """Adds thickets in leaf, which stop nearly every pulse at their surface."""
    if not len(rows := _plot(crop, rng)):
        return crop
    points, height = crop.points[rows], log_uniform(rng, 0.7, 3.5)
    size = height**0.5 * log_uniform(rng, 1.2, 4)
    cover = 0.7 * patches(points, size, rng) + 0.3 * patches(points, size / 2.5, rng)
    # A thicket's side is steep, which tells it from a hummock.
    domes = (np.maximum(cover - uniform(rng, 0.38, 0.68), 0) / 0.25) ** uniform(rng, 0.3, 0.6)
    lumps = patches(points, log_uniform(rng, 0.5, 1.5), rng) - 0.5
    heights = height * domes * (1 + log_uniform(rng, 0.1, 0.7) * lumps)
    heights -= log_uniform(rng, 0.02, 0.25) * rng.standard_exponential(len(rows), dtype=np.float32)
    is_plant = (heights > _HIGHEST_GROUND) & (rng.random(len(rows)) > 0.2 * rng.random() ** 3)
    rows, heights = rows[is_plant], heights[is_plant]
    crop.points[:, 2][rows] += heights
    crop.targets[rows] = np.where(heights < _LOWEST_PLANT, NO_LABEL, context.vegetation)
    return crop


def add_forest(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """Adds a closed canopy, whose floor gets 0.3% to 10% of the echoes."""
    if BUILDING in crop.targets or not len(rows := _plot(crop, rng, whole_share=0.7)):
        return crop
    points, count, height = crop.points[rows], len(rows), log_uniform(rng, 6, 45)
    crowns = patches(points, height**0.5 * log_uniform(rng, 0.5, 1.8), rng)
    tops = height * (1 - uniform(rng, 0.12, 0.6) * crowns)
    tops *= 1 - uniform(rng, 0, 0.5) * patches(points, log_uniform(rng, 12, 50), rng)
    depths = rng.standard_exponential(count, dtype=np.float32) * log_uniform(rng, 0.03, 0.22)
    heights = tops * np.maximum(1 - depths, 0.3)

    # Some pulses go on to the understorey or to the floor, and there the crowns may give no echo.
    draws, lowest = rng.random(count, dtype=np.float32), log_uniform(rng, 0.02, 0.2)
    floor_share = log_uniform(rng, 0.003, 0.1) * (1 + uniform(rng, 0, 2) * (crowns - 0.5))
    is_floor, goes_on = draws < floor_share, draws < floor_share + log_uniform(rng, 0.01, 0.4)
    lower = tops * (lowest + (0.7 - lowest) * rng.random(count) ** log_uniform(rng, 0.6, 3))
    lasts = np.where(goes_on, np.maximum(lower, 2 * _LOWEST_PLANT), heights)
    crop.points[:, 2][rows[~is_floor]] += lasts[~is_floor]
    crop.targets[rows[~is_floor]] = context.vegetation
    context.returns.make_single(crop.values, rows)

    twice = np.flatnonzero(goes_on & (rng.random(count) < rng.random()))
    points[:, 2] += heights
    firsts = echoes(crop, rows[twice], points[twice], context.vegetation)
    known = np.flatnonzero(firsts.values.any(axis=1))
    context.returns.set(firsts.values, known, 1, 2)
    context.returns.set(crop.values, rows[twice[known]], 2, 2)
    return joined(crop, firsts)


def _plot(crop: Scene, rng: np.random.Generator, whole_share: float = 0.4) -> np.ndarray:
    """Returns the ground's rows in the whole crop, in patches, or in a straight-edged field."""
    rows = np.flatnonzero(crop.targets == GROUND)
    if not (frame := surface.site(crop, rng)):
        return rows[:0]
    if rng.random() < whole_share:
        return rows
    if rng.random() < 0.65:
        cover = patches(crop.points[rows], log_uniform(rng, 4, 50), rng)
        return rows[cover > uniform(rng, 0.3, 0.65)]
    along, across = frame.into(crop.points[rows])
    return rows[(np.abs(along) < uniform(rng, 10, 90)) & (np.abs(across) < uniform(rng, 6, 50))]
