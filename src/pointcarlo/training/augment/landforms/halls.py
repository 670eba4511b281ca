"""The kind `halls`: a warehouse or factory up to 400 m wide, whose roof is as flat as a field."""

import math

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.survey.store import cell_keys
from pointcarlo.training.augment.context import AugmentContext, Frame, echoes, joined, log_uniform
from pointcarlo.training.augment.houses import Wing, roofs, wall_echoes
from pointcarlo.training.augment.landforms import surface

_HALF_WIDTHS = 10, 80
# A hall takes at most this share of the crop. With no ground in sight, a roof looks like ground.
_WIDEST_SHARE = 0.7
_WALL_CELL = 4
# A vast hall reaches far beyond the crop, which holds one edge or corner of it.
_VAST_SHARE, _VAST_HALF_WIDTHS = 0.3, (80, 200)
# From farther within a roof, no network sees its edge.
_FARTHEST_EDGE = 70


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    least, widest = _HALF_WIDTHS[0], min(_HALF_WIDTHS[1], _WIDEST_SHARE * surface.half_extent(crop))
    if widest <= least:
        return crop
    frame = Frame(frame.centre * np.array([0.6, 0.6, 1], np.float32), frame.heading)
    wings = _design(rng.triangular(least, 0.3 * least + 0.7 * widest, widest), rng)
    if rng.random() < _VAST_SHARE:
        wings = _design(rng.uniform(*_VAST_HALF_WIDTHS), rng)
        length, width = wings[0].half_sides
        offset = rng.uniform(0, length), width - rng.uniform(0, widest), frame.centre[2]
        frame = Frame(frame.out_of(*np.array(offset)[:, None])[0], frame.heading)
    along, across = frame.into(crop.points)
    top, depth = roofs(wings, (along, across)).astype(np.float32)
    if not 0 < np.count_nonzero(depth > 0) < 0.9 * len(depth):
        return crop

    # The plot is graded, and the land round it comes to meet it.
    ground, floor = surface.ground_heights(crop), float(frame.centre[2])
    yard = log_uniform(rng, 2, 60) if rng.random() < 0.5 else 0
    grading = np.clip(1 + (depth + yard) / rng.uniform(10, 40), 0, 1) * (floor - ground)
    crop.points[:, 2] += grading

    heights = floor + surface.roughness(len(depth), rng)
    under = np.flatnonzero(depth > 0)
    heights[under] += _roof(top[under], along[under], across[under], depth[under], rng)
    crop = surface.cover(crop, context, depth > -yard, heights, GROUND)
    depth = roofs(wings, frame.into(crop.points))[1]
    crop.targets[roof := np.flatnonzero(depth > 0)] = BUILDING
    crop.targets[depth > _FARTHEST_EDGE] = NO_LABEL
    if not len(roof) or rng.random() < 0.35:
        return crop
    density = len(roof) / sum(4 * math.prod(wing.half_sides) for wing in wings)
    walls = frame.out_of(*wall_echoes(wings, np.array([floor]), density, rng))
    # The hall may reach beyond the crop, and its walls must not.
    walls = walls[np.isin(cell_keys(walls, _WALL_CELL), cell_keys(crop.points[roof], _WALL_CELL))]
    return joined(crop, echoes(crop, rng.choice(roof, len(walls)), walls, BUILDING))


def _design(half_width: float, rng: np.random.Generator) -> list[Wing]:
    half_sides, eaves = (
        (half_width * log_uniform(rng, 1, 2.2), half_width),
        log_uniform(rng, 3.5, 22),
    )
    pitch = log_uniform(rng, 0.01, 0.15) if rng.random() < 0.35 else 0
    wings = [Wing((0, 0), half_sides, eaves, pitch)]
    for _ in range(rng.choice([0, 0, 1, 2, 3])):
        centre, sides = rng.uniform(-1, 1, 2) * half_sides, rng.uniform(0.1, 0.5, 2) * half_width
        height = max(3, eaves * rng.uniform(0.4, 1.5))
        wings.append(Wing(tuple(centre.tolist()), tuple(sides.tolist()), height))
    return wings


def _roof(
    roof: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    depth: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns the heights of the roof and of what stands on it."""
    if rng.random() < 0.35:  # a parapet
        roof += (depth < rng.uniform(0.3, 0.7)) * rng.uniform(0.2, 1.2)
    if rng.random() < 0.25:  # bays, or a sawtooth
        bay, ridge = rng.uniform(5, 25), rng.choice([0.5, 0.85])
        place = across / bay % 1
        roof += np.minimum(place / ridge, (1 - place) / (1 - ridge)) * bay * rng.uniform(0.02, 0.25)
    for _ in range(rng.choice([0, 0, 1, 2])):  # rows of skylights, vents or solar panels
        periods, sides = rng.uniform(6, 30, 2).tolist(), rng.uniform(1, 5, 2).tolist()
        is_on = (along % periods[0] < sides[0]) & (across % periods[1] < sides[1]) & (depth > 3)
        roof += is_on * log_uniform(rng, 0.2, 2.5)
    return roof
