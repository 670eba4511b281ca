"""The kind `wires`: conductors of class 14, on towers of class 15 or on poles of class 1."""

import math

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment.context import (
    BRIDGE,
    TOWER,
    WATER,
    WIRE,
    AugmentContext,
    Frame,
    echoes,
    highest_nearby,
    joined,
    log_uniform,
    normals,
    uniform,
)
from pointcarlo.training.augment.landforms import surface
from pointcarlo.training.augment.objects import power_lines

_TRANSMISSION_SHARE, _MAST_SHARE = 0.45, 0.05
# The length of the stretches in which the ground's height and the pulses' density are measured.
_STRETCH = 6.0
# With fewer echoes to the metre than this, a line cannot be told from noise.
_FEWEST_ECHOES = 0.12
_LOWEST_WIRE, _LOWEST_LABEL = 2.5, 0.25
_MOST_ECHOES = 12_000


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    if rng.random() < 0.6:  # through the middle of the crop, where it is densest
        frame = Frame(frame.centre * np.float32(0.3), frame.heading)
    ground, form = surface.ground_heights(crop), rng.random()
    if form < _TRANSMISSION_SHARE:
        support = (power_lines.mast if form < _MAST_SHARE else power_lines.tower)(rng)
        lines = [_line(crop, context, ground, frame, support, TOWER, rng)]
        if form > _MAST_SHARE and rng.random() < 0.3:
            apart = 2 * np.abs(support.hangers[:, 0]).max() + uniform(rng, 6, 25)
            centre = frame.out_of(*np.array([[0], [apart], [0]]))[0]
            lines.append(
                _line(crop, context, ground, Frame(centre, frame.heading), support, TOWER, rng)
            )
        return joined(crop, *lines)
    lines = []
    for _ in range(rng.integers(1, 4)):
        lines.append(_line(crop, context, ground, frame, power_lines.pole(rng), context.other, rng))
        frame = Frame(frame.centre, frame.heading + uniform(rng, 0.5, math.pi - 0.5))
    return joined(crop, *lines)


def scatter(members: np.ndarray, rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns points on the members [N, 2, 3], with `rates` [N] of them to the metre.

    Scan lines cross a member at even steps, so the points are spread more evenly than by chance.
    """
    steps = members[:, 1] - members[:, 0]
    expected = np.sqrt(np.square(steps).sum(axis=1)) * rates
    ends = expected.cumsum()
    count = int(ends[-1] + rng.random()) if len(ends) else 0
    places = np.arange(count) + rng.random() + rng.random(count) * log_uniform(rng, 0.1, 4)
    places = places[places < ends[-1]] if count else places
    owners = ends.searchsorted(places, side="right")
    return (
        members[owners, 1] - steps[owners] * ((ends[owners] - places) / expected[owners])[:, None]
    )


def _line(
    crop: Scene,
    context: AugmentContext,
    ground: np.ndarray,
    frame: Frame,
    support: power_lines.Support,
    code: int,
    rng: np.random.Generator,
) -> Scene:
    """Returns the echoes of one line. It may cut back the crop's trees."""
    along, across = frame.into(crop.points)
    half_width = float(np.abs(support.members[:, :, 1]).max()) + 3
    if code == TOWER and rng.random() < 0.85:
        _cut_back(crop, ground, np.abs(across) < half_width + uniform(rng, 0, 20), rng)
    rows = np.flatnonzero(np.abs(across) < half_width)
    pulses = rows[context.returns.is_first(crop.values[rows])]
    if len(pulses) < 2:
        return crop.take(rows[:0])

    reach = float(np.abs(along[pulses]).max()) + _STRETCH
    stretches = ((along[pulses] + reach) / _STRETCH).astype(np.intp)
    counts = np.bincount(stretches, minlength=int(2 * reach / _STRETCH) + 1)
    middles, seen = (np.arange(len(counts)) + 0.5) * _STRETCH - reach, np.flatnonzero(counts)
    levels = np.bincount(stretches, ground[pulses])[seen] / counts[seen]

    def ground_at(x: np.ndarray) -> np.ndarray:
        return np.interp(x, middles[seen], levels)

    def density_at(x: np.ndarray) -> np.ndarray:
        return np.interp(x, middles, counts, 0, 0) / (2 * half_width * _STRETCH)

    first = rng.normal(0, 6) if rng.random() < 0.6 else uniform(rng, -0.5, 0.5) * support.span
    supports, wires = power_lines.string(support, first, reach, ground_at, rng)
    # A thin member gives an echo to each pulse whose footprint it crosses.
    footprint = log_uniform(rng, 0.05, 0.5)
    stoutness = uniform(rng, 0.03, 0.06) + footprint * uniform(rng, 0.1, 0.5)
    stoutness *= 1 if support.is_lattice else uniform(rng, 1, 3)
    parts = []
    for members, width, label in ((supports, stoutness, code), (wires, footprint, WIRE)):
        rates = width * density_at(members[:, :, 0].mean(axis=1))
        # Some wires give more echoes than others.
        rates *= np.exp(uniform(rng, 0, 0.5) * np.sin(members[:, 0, 1] * 40))
        points = scatter(members, rates, rng)
        points = points[rng.random(len(points)) * max(len(points), _MOST_ECHOES) < _MOST_ECHOES]
        spread = np.array([footprint / 4, footprint / 4, uniform(rng, 0.01, 0.06)])
        points += normals(points.shape, rng) * (spread + 0.08 * (label != WIRE))
        heights = points[:, 2] - ground_at(points[:, 0])
        points = points[heights > (_LOWEST_WIRE if label == WIRE else 2 * _LOWEST_LABEL)]
        sources = rng.choice(pulses, len(points))
        parts.append(part := echoes(crop, sources, frame.out_of(*points.T), label))
        if label == WIRE:
            part.targets[footprint * density_at(points[:, 0]) < _FEWEST_ECHOES] = NO_LABEL
    line = _uncovered(joined(*parts), crop.take(rows), rng)
    known = np.flatnonzero(line.values.any(axis=1))
    totals = 1 + (rng.random(len(known)) < uniform(rng, 0.5, 1)) + (rng.random(len(known)) < 0.15)
    numbers = 1 + (totals > 1) * (rng.random(len(known)) < 0.2)
    context.returns.set(line.values, known, numbers, totals)
    return line


def _cut_back(crop: Scene, ground: np.ndarray, where: np.ndarray, rng: np.random.Generator) -> None:
    """Shrinks the trees in a line's corridor to shrubs."""
    rows = np.flatnonzero(where & ~np.isin(crop.targets, (GROUND, BUILDING, WATER, BRIDGE)))
    heights = crop.points[rows, 2] - ground[rows]
    rows, heights = rows[heights > 1], heights[heights > 1]
    shares = uniform(rng, 0.05, 0.4) * np.sqrt(rng.random(len(rows)))
    crop.points[rows, 2] = ground[rows] + 1 + (heights - 1) * shares


def _uncovered(line: Scene, corridor: Scene, rng: np.random.Generator) -> Scene:
    """Drops the echoes that roofs hide, and most of those that crowns hide."""
    both = np.r_[line.points, corridor.points]
    both[: len(line.points), 2] = -np.inf
    is_open = line.points[:, 2] > highest_nearby(both, 1.5)[: len(line.points)]
    share = 0 if BUILDING in corridor.targets else uniform(rng, 0, 0.5)
    return line.take(np.flatnonzero(is_open | (rng.random(len(is_open)) < share)))
