"""The kind `houses`: simulated buildings and garden plants on a real crop, in metres.

A survey has millions of points on buildings but few distinct buildings, and a network learns those
by heart. A simulated roof takes the places of the pulses that hit the ground below it, so it has
the scan's own pattern and density, and stands among real vegetation. Hedges and dense crowns teach
that not everything solid is a building.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import BUILDING, GROUND, VEGETATION
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    FLAT,
    GABLED,
    AugmentContext,
    Frame,
    PlanView,
    Returns,
    joined,
    log_uniform,
    only,
    pick,
    uniform,
)

_SQUARE_METRES_PER_TRY = 60
_MOST_TRIES = 24
_FEWEST_PULSES = 4
_LEAST_OPEN_SHARE = 0.3
_STEEPEST_PLOT = 5.0
_LOWEST_EAVES = 2.0

# Shed, house and hall: the share of each, and the range of half its width.
_SHARES, _HALF_WIDTHS = (0.25, 0.68, 0.07), ((1.1, 2.2), (2.5, 6.0), (6.0, 14.0))
_TALL_SHARE = 0.12
_PLANT_SHARE = 0.35
# Gabled, hipped, leaning and flat roofs.
_SHAPE_SHARES = 0.42, 0.24, 0.14, 0.2


class Wing(NamedTuple):
    """A rectangle under one roof, in the frame of its house. A chimney is a very small one."""

    centre: tuple[float, float]
    half_sides: tuple[float, float]
    eaves: float
    pitch: float = 0.0
    shape: int = GABLED

    def numbers(self) -> tuple[float, ...]:
        return *self.centre, *self.half_sides, self.eaves, self.pitch, float(self.shape)


def roofs(wings: list[Wing], places: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Returns two numbers [2, N] for the places [2, N] along and across a house.

    They are the roof's height above the floor, which is -inf outside, and the distance within the
    outline, which is negative there.
    """
    from pointcarlo.training.augment import cpu

    found, table = np.empty((2, len(places[0]))), np.array([wing.numbers() for wing in wings])
    cpu.roofs(table, np.ascontiguousarray(places, np.float64), found[0], found[1])
    return found


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """Changes the crop's arrays, and returns the points that are still seen, with the walls."""
    # Where vegetation is classed by its height, a hedge would belong to several classes.
    can_plant = {3, 4, VEGETATION}.intersection(context.codes) == {VEGETATION}
    visible, walls = np.ones(len(crop.points), np.bool_), []
    ground = np.flatnonzero(crop.targets == GROUND)
    if len(ground):
        plan, area = PlanView(crop.points), np.ptp(crop.points[:, 0]) * np.ptp(crop.points[:, 1])
        tries = min(int(area / _SQUARE_METRES_PER_TRY) + 1, _MOST_TRIES)
        for centre in crop.points[
            ground[rng.integers(len(ground), size=rng.integers(1, tries + 1))]
        ]:
            frame = Frame(centre, uniform(rng, 0, 2 * math.pi))
            if can_plant and rng.random() < _PLANT_SHARE:
                _plant(crop, context.returns, plan, visible, frame, rng)
            else:
                walls += _build(crop, context.returns, plan, visible, frame, rng)
    return joined(only(crop, visible), *walls)


def lower_real_ones(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """On level ground, sinks tall buildings towards the height of a bungalow."""
    z, is_building = crop.points[:, 2], crop.targets == BUILDING
    ground, tops = z[crop.targets == GROUND], z[is_building]
    if min(len(ground), len(tops)) < _FEWEST_PULSES or ground.std() > _LOWEST_EAVES / 2:
        return crop
    room = np.quantile(tops, 0.3) - ground.mean() - 1.5 * _LOWEST_EAVES
    if room <= 0:
        return crop
    z[is_building] -= room * uniform(rng, 0.5, 1)
    # What was low already is gone, since half-buried roofs would pass for ground.
    return only(crop, ~is_building | (z > ground.mean() + _LOWEST_EAVES))


def _build(
    crop: Scene,
    returns: Returns,
    plan: PlanView,
    visible: np.ndarray,
    frame: Frame,
    rng: np.random.Generator,
) -> list[Scene]:
    wings = _design(rng)
    half_length = max([abs(wing.centre[0]) + wing.half_sides[0] for wing in wings])
    half_width = max([abs(wing.centre[1]) + wing.half_sides[1] for wing in wings])
    near, places = plan.within(frame, half_length, half_width)
    roof, depth = roofs(wings, places)
    covered = ((roof > 0) & visible[near]).nonzero()[0]
    targets = crop.targets[plot := near[covered]]
    count = np.count_nonzero(is_pulse := targets == GROUND)
    if count < max(_FEWEST_PULSES, _LEAST_OPEN_SHARE * len(plot)) or BUILDING in targets:
        return []
    floor = (z := crop.points[:, 2][plot])[is_pulse]
    if (highest := floor.max()) - floor.min() > _STEEPEST_PLOT:
        return []

    pulses, roof, depth = plot[is_pulse], roof[covered] + highest, depth[covered]
    # Branches may overhang a roof. Else the pulses that they took now reach it.
    overhangs = (z > roof) & (rng.random() < 0.6) & ~is_pulse
    is_pulse |= ~overhangs & (rng.random(len(plot)) < 0.3)
    visible[plot] = overhangs | is_pulse

    under_eaves = (depth < uniform(rng, 0, 0.6)) & (rng.random(len(plot)) < 0.25)
    on_roof = is_pulse & ~(under_eaves & (targets == GROUND))
    rows = plot[on_roof]
    roughness = uniform(rng, 0.005, 0.04) * rng.standard_normal(len(rows))
    crop.points[:, 2][rows] = roof[on_roof] + roughness
    crop.targets[rows] = BUILDING
    if not overhangs.any():
        # A pulse that grazes an edge, or goes through glass, has a second return.
        is_split = rng.random(len(plot)) < np.where(depth < 0.25, 0.5, 0.15 * rng.random() ** 3)
        returns.set(crop.values, rows, 1, 1 + is_split[on_roof])

    density = len(rows) / sum(4 * math.prod(wing.half_sides) for wing in wings)
    points = frame.out_of(*wall_echoes(wings, floor, density, rng))
    values = crop.values.take(pulses[rng.integers(len(pulses), size=len(points))], axis=0)
    number = 1 + (rng.random(len(points)) < 0.3)
    returns.set(values, slice(None), number, number)
    return [Scene(points, values, np.full(len(points), BUILDING, crop.targets.dtype))]


def _plant(
    crop: Scene,
    returns: Returns,
    plan: PlanView,
    visible: np.ndarray,
    frame: Frame,
    rng: np.random.Generator,
) -> None:
    if rng.random() < 0.4:  # a clipped hedge
        half_length, half_width = uniform(rng, 1.5, 12), uniform(rng, 0.4, 1.4)
        near, (along, across) = plan.within(frame, half_length, half_width)
        outward = np.maximum(np.abs(along) / half_length, np.abs(across) / half_width)
        height, squareness = uniform(rng, 0.8, 2.5 + 1.5 * half_width), uniform(rng, 6, 20)
    else:  # an evergreen, from a cone to a flat dome
        radius = uniform(rng, 0.8, 2.2) ** 2
        squeeze = uniform(rng, 0.7, 1.3)
        near, (along, across) = plan.within(frame, radius / squeeze, radius)
        outward = np.sqrt(np.square(along * squeeze) + np.square(across)) / radius
        height, squareness = radius * uniform(rng, 1, 3.5), uniform(rng, 1.1, 2) ** 2
    hit = ((outward < 1) & (crop.targets[near] == GROUND) & visible[near]).nonzero()[0]
    hit = hit[rng.random(len(hit)) < uniform(rng, 0.75, 1.15)]
    top = height * (1 - uniform(rng, 0.3, 0.8) * outward[hit] ** squareness)
    waves = rng.normal(0, 2, (2, 4))
    lumps = np.sin(along[hit, None] * waves[0] + across[hit, None] * waves[1] + waves[1]).sum(1)
    inward = rng.exponential(log_uniform(rng, 0.025, 0.35), len(hit))
    top += lumps * uniform(rng, 0.01, 0.04) * height**0.7
    rows = near[hit]
    crop.points[:, 2][rows] += np.maximum(top - inward, 0.2)
    crop.targets[rows] = VEGETATION
    returns.set(crop.values, rows, 1, 1 + (rng.random(len(hit)) < uniform(rng, -0.2, 0.6)))


def _design(rng: np.random.Generator) -> list[Wing]:
    """Designs a house with a main wing, annexes at its edges, and chimneys or dormers."""
    from pointcarlo.training.augment.cpu import roof_height

    half_width = uniform(rng, *_HALF_WIDTHS[pick(rng, _SHARES)])
    half_sides = half_width * uniform(rng, 1, 2.2), half_width
    eaves = _LOWEST_EAVES + rng.random() ** 2 * min(1.3 * half_width, 9)
    if half_width > 4 and rng.random() < _TALL_SHARE:
        eaves = uniform(rng, 8, 28)
    pitch = uniform(rng, 0.2, 1.2) * min(1, 5 / half_width)
    wings = [Wing((0.0, 0.0), half_sides, eaves, *_roof_style(pitch, rng))]
    if half_width < _HALF_WIDTHS[1][0]:
        return wings
    for _ in range(rng.integers(3)):
        x, y = uniform(rng, -1, 1), uniform(rng, -1, 1)
        farthest = max(abs(x), abs(y))
        centre = x * (half_sides[0] / farthest), y * (half_width / farthest)
        sides = half_width * uniform(rng, 0.4, 1.1), half_width * uniform(rng, 0.4, 1.1)
        lower = _LOWEST_EAVES + (eaves - _LOWEST_EAVES) * min(1, uniform(rng, 0, 1.4))
        wings.append(Wing(centre, sides, lower, *_roof_style(pitch, rng)))
    for _ in range(rng.integers(4)):
        centre = uniform(rng, -0.7, 0.7) * half_sides[0], uniform(rng, -0.7, 0.7) * half_width
        top = roof_height(wings[0].numbers(), *centre) + uniform(rng, 0.3, 1.4)
        wings.append(Wing(centre, (uniform(rng, 0.25, 1), uniform(rng, 0.25, 1)), top))
    return wings


def _roof_style(pitch: float, rng: np.random.Generator) -> tuple[float, int]:
    shape = pick(rng, _SHAPE_SHARES)
    return (0.0, GABLED) if shape == FLAT else (pitch, shape)


def wall_echoes(
    wings: list[Wing], floor: np.ndarray, density: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns echoes on the walls that face the aircraft, which stand back from the eaves."""
    slants, overhang = rng.normal(0, 0.15, 2).tolist(), uniform(rng, 0.05, 0.5)
    draws, walls = [], []
    for wing in wings:
        for axis, slant in enumerate(slants):
            count = rng.poisson(density * abs(slant) * 2 * wing.half_sides[1 - axis] * wing.eaves)
            draws.append(shares := rng.random((count, 2)))
            shares[:, axis] = slant > 0
            walls.append((*wing.centre, *(max(side - overhang, 0) for side in wing.half_sides)))
    boxes = np.array(walls).T.repeat([len(shares) for shares in draws], axis=1)
    along, across = places = (2 * np.concatenate(draws).T - 1) * boxes[2:] + boxes[:2]
    top, depth = roofs(wings, places)
    outer = (depth < overhang + 0.01) & (top > 0)
    lowest, top = floor.sum() / len(floor) + 0.3, floor.max() + top[outer]
    z = lowest + (top - lowest) * rng.random(len(top))
    return along[outer], across[outer], z
