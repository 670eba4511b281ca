"""The kind `clutter`: vehicles, fences and poles of class 1, among hedges and shrubs.

The crop's own pulses are traced back from the ground, on a slant. The objects therefore have the
scan's pattern and density, show their sides, and cast shadows. The plants are made in the same way,
so that only its shape and its surface tell a car from a bush.
"""

import math

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment.context import (
    BRIDGE,
    WATER,
    AugmentContext,
    Frame,
    PlanView,
    joined,
    log_uniform,
    only,
    patches,
    pick,
    uniform,
)
from pointcarlo.training.augment.landforms import surface
from pointcarlo.training.augment.objects import street
from pointcarlo.training.augment.objects.parts import Solids
from pointcarlo.training.augment.objects.street import Spot

_SQUARE_METRES_PER_TRY, _MOST_TRIES = 400, 7
# In metres above the ground: a pulse that ends under the first has reached it, and what ends under
# the second is in an object's way.
_LOWEST_OBSTACLE, _HIGHEST_OBSTACLE = 0.3, 3.0
_LEAST_OPEN_SHARE, _FEWEST_PULSES = 0.6, 10
# The median distance of such pulses from a smooth surface.
_ROUGHEST_PAVING, _ROUGHEST_LAWN = 0.028, 0.08
# How far beyond a site its shadows reach.
_SHADOW = 4.0
# Below this height, the foot of an object may as well be ground, and gets no label.
_DOUBTFUL_HEIGHT = 0.15


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    from pointcarlo.training.augment.objects import cpu

    if not len(ground := np.flatnonzero(crop.targets == GROUND)):
        return crop
    heights = crop.points[:, 2] - surface.ground_heights(crop)
    is_pulse = (np.abs(heights) < _LOWEST_OBSTACLE) & ~np.isin(crop.targets, (WATER, BRIDGE))
    is_pulse[ground] = True
    is_in_way = (heights < _HIGHEST_OBSTACLE) | (crop.targets == BUILDING)
    # Each flight line has its own slant.
    slants = rng.normal(0, uniform(rng, 0.05, 0.25), (rng.integers(1, 4), 2)).clip(-0.5, 0.5)
    sensor = cpu.Sensor(
        footprint=uniform(rng, 0.04, 0.22),
        dead_zone=log_uniform(rng, 0.4, 4),
        sensitivity=uniform(rng, 0.3, 0.95),
        penetration=log_uniform(rng, 0.08, 1.3),
    )

    plan, visible, firsts = PlanView(crop.points), np.ones(len(heights), np.bool_), []
    area = 4 * surface.half_extent(crop) ** 2
    tries = rng.integers(2, 3 + min(int(area / _SQUARE_METRES_PER_TRY), _MOST_TRIES))
    for centre in crop.points[ground[rng.integers(len(ground), size=tries)]]:
        frame = Frame(centre, uniform(rng, 0, 2 * math.pi))
        half_sides = uniform(rng, 5, 18), uniform(rng, 3, 10)
        near, places = plan.within(frame, half_sides[0] + _SHADOW, half_sides[1] + _SHADOW)
        rows = near[is_open := is_pulse[near]]
        taken = np.count_nonzero(is_in_way[near] | is_open)
        if len(rows) < max(_FEWEST_PULSES, _LEAST_OPEN_SHARE * taken):
            continue
        shares = _shares(crop.points[:, 2][rows], heights[rows], len(near), half_sides[0])
        design = (_street, _car_park, _garden, _shrubbery)[pick(rng, shares)]
        design(parts := Solids(), context, *half_sides, rng)
        hits, codes = np.empty((3, len(rows))), np.empty(len(rows), crop.targets.dtype)
        fates, places = np.empty(len(rows), np.uint8), places.compress(is_open, axis=1)
        cpu.trace(parts.arrays()[0], places, slants, sensor, rng, hits, codes, fates)

        plants = np.flatnonzero(codes == context.vegetation)
        hits[2, plants] += _lumps(hits.T[plants].astype(np.float32), rng)
        codes[hits[2] < _DOUBTFUL_HEIGHT] = NO_LABEL
        points = frame.out_of(hits[0], hits[1], hits[2] + crop.points[:, 2][rows])
        stops, splits = fates == cpu.STOPS, fates == cpu.SPLITS
        crop.points[rows[stops]], crop.targets[rows[stops]] = points[stops], codes[stops]
        visible[rows[fates == cpu.IS_LOST]] = is_pulse[rows[fates != cpu.PASSES]] = False
        values = context.returns.split(crop.values, rows[splits])
        firsts.append(Scene(points[splits], values, codes[splits]))
    return joined(only(crop, visible), *firsts)


def _shares(z: np.ndarray, heights: np.ndarray, echoes: int, reach: float) -> tuple[float, ...]:
    """Returns the chances of a street, a car park, a garden and a shrubbery on a site.

    Vehicles seldom stand on steep or rough land, or in a wood. Where a scan is too sparse to show
    an object's shape, that is all there is to go by.
    """
    roughness = np.median(np.abs(heights))
    if roughness > _ROUGHEST_LAWN or z.std() > 0.15 * reach or len(z) < 0.3 * echoes:
        return 0.05, 0, 0.2, 0.75
    return (0.42, 0.28, 0.27, 0.03) if roughness < _ROUGHEST_PAVING else (0.25, 0.07, 0.48, 0.2)


def _lumps(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns how much higher or lower than its design a plant has grown at each point."""
    size = log_uniform(rng, 0.6, 3)
    lumps = size * log_uniform(rng, 0.03, 0.45) * (patches(points, size, rng) - 0.5)
    return lumps * np.minimum(points[:, 2], 1)


def _street(
    parts: Solids, context: AugmentContext, length: float, width: float, rng: np.random.Generator
) -> None:
    """Lays out two kerbs with vehicles and poles, and the fences or hedges behind them."""
    for side in (-1, 1):
        if rng.random() < 0.7:
            spot = Spot(uniform(rng, -2, 2), side * max(width - uniform(rng, 2, 4), 1.3))
            street.vehicle_row(parts, context.other, spot, int(length / 3), 0, rng)
        if rng.random() < 0.6:
            _boundary(parts, context, Spot(0, side * (width + 0.5)), length, rng)
        for _ in range(rng.integers(4)):
            spot = Spot(uniform(rng, -length, length), side * (width - 0.6), (side > 0) * math.pi)
            (street.pole if rng.random() < 0.8 else street.box)(parts, context.other, spot, rng)


def _car_park(
    parts: Solids, context: AugmentContext, length: float, width: float, rng: np.random.Generator
) -> None:
    angle = math.pi / 2 if rng.random() < 0.7 else uniform(rng, 0.7, 1.2)
    for across in (-2.8, 2.8) if width > 5 else (0,):
        count = int(length * uniform(rng, 0.3, 0.7))
        street.vehicle_row(parts, context.other, Spot(0, across), count, angle, rng)
    for _ in range(rng.integers(3)):
        street.pole(parts, context.other, _anywhere(length, width, rng), rng)


def _garden(
    parts: Solids, context: AugmentContext, length: float, width: float, rng: np.random.Generator
) -> None:
    """Lays out a plot with fences or hedges round it, and with shrubs and perhaps cars in it."""
    for side in (-1, 1):
        for spot, reach in (Spot(0, side * width), length), (Spot(side * length, 0, 1.57), width):
            if rng.random() < 0.65:
                _boundary(parts, context, spot, reach, rng)
    for _ in range(rng.integers(3)):
        street.pole(parts, context.other, _anywhere(length, width, rng), rng)
    middle = uniform(rng, -0.6, 0.6) * length
    if rng.random() < 0.55:
        drive = Spot((middle + length) / 2, 0, uniform(rng, 0, math.pi))
        street.vehicle_row(parts, context.other, drive, int(rng.integers(1, 3)), math.pi / 2, rng)
    for _ in range(rng.integers(8)):
        spot = _anywhere(length, width, rng)._replace(x=uniform(rng, -length, middle - 2))
        street.shrub(parts, context.vegetation, spot, log_uniform(rng, 0.05, 0.7), rng)


def _shrubbery(
    parts: Solids, context: AugmentContext, length: float, width: float, rng: np.random.Generator
) -> None:
    """Scatters shrubs, or plants them in a row."""
    depth, width = log_uniform(rng, 0.06, 0.7), width * (rng.random() < 0.7)
    for _ in range(rng.integers(2, 18)):
        street.shrub(parts, context.vegetation, _anywhere(length, width, rng), depth, rng)


def _boundary(
    parts: Solids, context: AugmentContext, spot: Spot, length: float, rng: np.random.Generator
) -> None:
    if rng.random() < 0.42:
        street.hedge(parts, context.vegetation, spot, length * uniform(rng, 0.4, 1), rng)
    else:
        street.fence(parts, context.other, spot, length, rng)


def _anywhere(length: float, width: float, rng: np.random.Generator) -> Spot:
    return Spot(uniform(rng, -length, length), uniform(rng, -width, width), uniform(rng, 0, 6.28))
