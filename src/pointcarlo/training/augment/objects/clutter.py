"""The kind `clutter`: vehicles, fences, walls and poles, all of class 1."""

import math

import numpy as np

from pointcarlo.classes import GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    AugmentContext,
    Frame,
    PlanView,
    echoes,
    joined,
    log_uniform,
    normals,
    pick,
    uniform,
)
from pointcarlo.training.augment.objects import power_lines, wires

# A car's height from its nose to its tail, and a van's, as shares of the roof's.
_STATIONS = -1, -0.92, -0.5, -0.15, 0.45, 0.75, 0.95, 1
_CAR, _VAN = (0.3, 0.52, 0.65, 1, 1, 0.72, 0.66, 0.35), (0.3, 0.55, 1, 1, 1, 1, 1, 0.6)
_LEAST_OPEN_SHARE = 0.55


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not len(ground := np.flatnonzero(crop.targets == GROUND)):
        return crop
    plan, added = PlanView(crop.points), []
    for centre in crop.points[rng.choice(ground, rng.integers(2, 9))]:
        make = (_park, _fence, _pole)[pick(rng, (0.42, 0.36, 0.22))]
        added += make(crop, context, plan, Frame(centre, uniform(rng, 0, 2 * math.pi)), rng)
    return joined(crop, *added) if added else crop


def _park(
    crop: Scene, context: AugmentContext, plan: PlanView, frame: Frame, rng: np.random.Generator
) -> list[Scene]:
    """Adds vehicles along a kerb or in a car park. They stop the pulses that would pass them."""
    are_lorries = rng.random() < 0.06
    length, width, height = (uniform(rng, 7, 15), 2.5, 3.4) if are_lorries else (4.4, 1.8, 1.5)
    bays = np.array([length * uniform(rng, 1.2, 1.9), width * uniform(rng, 1.3, 1.8)])
    counts = [1 + int(most * rng.random() ** 2) for most in rng.choice(np.array([(7, 1), (3, 12)]))]
    half_sides = bays * counts / 2
    near, places = plan.within(frame, *half_sides)
    is_ground = crop.targets[near] == GROUND
    if np.count_nonzero(is_ground) <= _LEAST_OPEN_SHARE * len(near):
        return []
    rows, places = near[is_ground], (places[:, is_ground] + half_sides[:, None]) / bays[:, None]
    cells = np.minimum(places.astype(np.intp), np.array(counts)[:, None] - 1)
    draws = rng.random((5, math.prod(counts)))[:, cells[0] * counts[1] + cells[1]]
    is_taken, is_van = draws[0] < uniform(rng, 0.5, 1.2), (draws[1] < 0.15) | are_lorries
    size = 0.88 + 0.24 * draws[2] + 0.1 * is_van
    along = (places[0] - cells[0] - 0.5) * bays[0] / (length * size / 2) * np.sign(draws[3] - 0.5)
    across = np.abs(places[1] - cells[1] - 0.5) * bays[1] / (width / 2)
    profile = np.where(is_van, np.interp(along, _STATIONS, _VAN), np.interp(along, _STATIONS, _CAR))
    profile *= np.where(across > 0.85, rng.uniform(0.25, 0.9, len(rows)), 1 - 0.1 * across**2)
    tops = height * (0.92 + 0.25 * draws[4]) * (1 + 0.4 * (is_van & (not are_lorries)))
    hit = is_taken & (along**8 + across**8 < 1)
    crop.points[:, 2][rows[hit]] += (tops * profile)[hit]
    crop.targets[rows[hit]] = context.other
    context.returns.make_single(crop.values, rows[hit])
    return []


def _fence(
    crop: Scene, context: AugmentContext, plan: PlanView, frame: Frame, rng: np.random.Generator
) -> list[Scene]:
    """Adds a straight fence or wall, or one round a plot."""
    half_length = uniform(rng, 4, 25)
    half_width = uniform(rng, 3, 15) * (rng.random() < 0.5)
    thickness, height = log_uniform(rng, 0.05, 0.22), uniform(rng, 0.8, 2.3)
    near, (along, across) = plan.within(frame, half_length + thickness, half_width + thickness)
    is_on = np.maximum(np.abs(along) - half_length, np.abs(across) - half_width) > -thickness
    rows = near[is_on & (crop.targets[near] == GROUND)]
    points = crop.points[rows]
    is_top = rng.random(len(rows)) < uniform(rng, 0.3, 0.9)
    points[:, 2] += np.where(is_top, height, rng.uniform(0.3, height, len(rows)))
    if rng.random() < 0.4:  # a wall stops the pulses
        crop.points[rows], crop.targets[rows] = points, context.other
        return []
    fence = echoes(crop, rows, points, context.other)
    known = np.flatnonzero(fence.values.any(axis=1))
    context.returns.set(fence.values, known, 1, 1 + (rng.random(len(known)) < rng.random()))
    return [fence]


def _pole(
    crop: Scene, context: AugmentContext, plan: PlanView, frame: Frame, rng: np.random.Generator
) -> list[Scene]:
    near = plan.within(frame, 2, 2)[0]
    pulses = near[crop.targets[near] == GROUND]
    if len(pulses) <= _LEAST_OPEN_SHARE * len(near):
        return []
    rates = len(pulses) / 16 * np.array([log_uniform(rng, 0.03, 0.2), uniform(rng, 0.15, 0.4)])
    points = wires.scatter(power_lines.street_pole(rng), rates, rng)
    points += normals(points.shape, rng) * uniform(rng, 0.02, 0.1)
    along, across, heights = points[points[:, 2] > 0.3].T
    points = frame.out_of(along, across, heights + frame.centre[2])
    pole = echoes(crop, rng.choice(pulses, len(points)), points, context.other)
    known = np.flatnonzero(pole.values.any(axis=1))
    context.returns.set(pole.values, known, 1, 1 + (rng.random(len(known)) < 0.7))
    return [pole]
