"""Builds streets, yards and woods from parts. A road or a path runs along the x axis."""

import math
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import BUILDING
from pointcarlo.training.augment.context import WIRE, AugmentContext, log_uniform, pick, uniform
from pointcarlo.training.augment.objects import power_lines, street
from pointcarlo.training.augment.objects.parts import Solids
from pointcarlo.training.augment.objects.street import Spot


class Scenery(NamedTuple):
    half_length: float
    half_width: float
    half_road: float
    leaf_depth: float
    """How far a sensor sees into a tuft of leaves, in its radii."""
    extinction: float
    """The share of the pulses that each metre of a crown stops."""

    def place(self, clearance: float, rng: np.random.Generator) -> tuple[float, float]:
        """Returns a place beside the road, more often near the sensor."""
        x = self.half_length * uniform(rng, -1, 1) * rng.random() ** 0.5
        y = (
            self.half_road
            + clearance
            + max(self.half_width - self.half_road, 2) * rng.random() ** 2
        )
        return x, y if rng.random() < 0.5 else -y


def wood(parts: Solids, site: Scenery, context: AugmentContext, rng: np.random.Generator) -> None:
    area = 4 * site.half_length * site.half_width
    height, is_conifer = uniform(rng, 8, 32), rng.random() < 0.55
    has_leaves = is_conifer or rng.random() < 0.7
    for _ in range(min(3 + int(area * log_uniform(rng, 0.008, 0.08)), 28)):
        x, y = site.half_length * uniform(rng, -1, 1), site.half_width * uniform(rng, -1, 1)
        own = height * (uniform(rng, 0.75, 1.1) if rng.random() < 0.75 else uniform(rng, 0.15, 0.7))
        _tree(
            parts, site, context, (x, y), own, uniform(rng, 0.3, 0.7), is_conifer, has_leaves, rng
        )
    _bushes(parts, site, context, int(rng.integers(16)), rng)
    for _ in range(rng.integers(3)):  # fallen stems
        foot, radius = np.array([*site.place(0, rng), 0.3]), uniform(rng, 0.1, 0.25)
        tip = foot + rng.normal(0, 5, 3) * (1, 1, 0) + (0, 0, 2 * rng.random() ** 3)
        parts.tubes(context.vegetation, np.array([[foot, tip]]), radius, radius / 2)


def settlement(
    parts: Solids, site: Scenery, context: AugmentContext, rng: np.random.Generator
) -> None:
    heading = 0.0 if rng.random() < 0.6 else uniform(rng, 0, math.pi)
    storeys = 1 + 6 * rng.random() ** 3
    for _ in range(rng.integers(1, 8)):
        _building(parts, site, heading + rng.normal(0, 0.03), storeys, rng)
    has_leaves = rng.random() < 0.8
    for _ in range(rng.integers(9)):
        place, height, bare = site.place(1, rng), log_uniform(rng, 3.5, 24), uniform(rng, 0.1, 0.45)
        _tree(parts, site, context, place, height, bare, rng.random() < 0.2, has_leaves, rng)
    _bushes(parts, site, context, int(rng.integers(8)), rng)
    for side in (-1, 1):
        if rng.random() < 0.55:
            kerb = Spot(uniform(rng, -6, 6), side * max(site.half_road - 0.5, 2.2))
            street.vehicle_row(parts, context.other, kerb, int(rng.integers(1, 7)), 0, rng)
    if rng.random() < 0.4:
        yard = Spot(*site.place(4, rng), heading)
        street.vehicle_row(parts, context.other, yard, int(rng.integers(1, 6)), math.pi / 2, rng)
    for _ in range(rng.integers(5)):
        length, turn = uniform(rng, 2, 14), heading + math.pi / 2 * (rng.random() < 0.25)
        spot = Spot(*site.place(0.5 + abs(math.sin(turn)) * length, rng), turn)
        if rng.random() < 0.4:
            street.hedge(parts, context.vegetation, spot, length, rng)
        else:
            street.fence(parts, context.other, spot, length, rng)
    for _ in range(rng.integers(12)):
        x, y = site.place(0, rng)
        y = math.copysign(site.half_road + rng.random(), y) if rng.random() < 0.6 else y
        add = street.pole if rng.random() < 0.75 else street.box
        add(parts, context.other, Spot(0.7 * x, y, (y > 0) * math.pi), rng)
    if rng.random() < 0.4:
        first = uniform(rng, -15, 15)
        poles, wires = power_lines.string(
            power_lines.pole(rng), first, site.half_length + 5, np.zeros_like, rng
        )
        aside = 0, (site.half_road + uniform(rng, 0, 2)) * rng.choice([-1, 1]), 0
        radius = log_uniform(rng, 0.008, 0.04)
        parts.tubes(context.other, poles + aside, 0.15, 0.1)
        parts.tubes(WIRE, wires + aside, radius, radius)


def _building(
    parts: Solids, site: Scenery, heading: float, storeys: float, rng: np.random.Generator
) -> None:
    length, width = log_uniform(rng, 2, 16), log_uniform(rng, 1.8, 8)
    eaves = 2.3 + (storeys * uniform(rng, 0.2, 3.5) if width > 2.5 else rng.random())
    turned = abs(math.sin(heading)) * length + abs(math.cos(heading)) * width
    x, y = site.place(turned + uniform(rng, 0, 3), rng)
    at = Spot(x, y, heading).at

    if eaves < 6 and rng.random() < 0.12:  # walls that have no roof
        thickness = uniform(rng, 0.1, 0.3)
        for side in (-1, 1):
            ends = at(side * length, 0, 0), (thickness, width)
            for foot, sides in (ends, (at(0, side * width, 0), (length, thickness))):
                parts.block(BUILDING, foot, heading, eaves * uniform(rng, 1, 1.2), sides)
        return
    if eaves < 4.5 and rng.random() < 0.15:  # a roof on posts
        posts = [[at(a, b, 0), at(a, b, eaves)] for a in (-length, length) for b in (-width, width)]
        parts.tubes(BUILDING, np.array(posts), 0.08, 0.08)
        parts.solid((x, y, eaves - 0.1), (length, width, 0.05), heading)
    else:
        glass = rng.random() * (rng.random() < 0.8)
        parts.block(BUILDING, (x, y, 0), heading, eaves, (length, width), glass=glass)

    overhang, form = uniform(rng, 0, 0.8), pick(rng, (0.4, 0.2, 0.4))
    base = length + overhang, width + overhang
    rise = min(base) * log_uniform(rng, 0.1, 1.1) if form < 2 else uniform(rng, 0.1, 0.4)
    tops = (base[0] - 0.01, 0.0), (base[0] - min(base), base[1] - min(base)), None
    parts.block(BUILDING, (x, y, eaves), heading, rise, base, tops[form])
    if form < 2:  # what lies under a pitched roof
        parts.solid((x, y, eaves + 0.02), (base[0] - 0.1, base[1] - 0.1, 0.01), heading)
    for _ in range(rng.integers(5)):  # annexes, porches, balconies and chimneys
        along, across = uniform(rng, -1, 1) * length, width * rng.choice([-1, 1]).item()
        sides = log_uniform(rng, 0.4, 3.5), log_uniform(rng, 0.4, 2)
        low, high = [(0, uniform(rng, 2.2, eaves + 1)), (uniform(rng, 2.3, eaves), 1)][
            rng.integers(2)
        ]
        if rng.random() < 0.3:
            across, sides, low, high = across * rng.random(), (0.4, 0.4), eaves, rise + 0.8
        parts.block(BUILDING, at(along, across, low), heading, high, sides)


def _tree(
    parts: Solids,
    site: Scenery,
    context: AugmentContext,
    place: tuple[float, float],
    height: float,
    bare_share: float,
    is_conifer: bool,
    has_leaves: bool,
    rng: np.random.Generator,
) -> None:
    """Adds a stem that is bare for a share of its height, with branches that end in tufts."""
    code, girth = context.vegetation, height * log_uniform(rng, 0.006, 0.025)
    spread = height**0.7 * (uniform(rng, 0.2, 0.45) if is_conifer else uniform(rng, 0.35, 0.8))
    foot, axis = np.array([*place, 0]), np.array([*rng.normal(0, 0.04, 2), 0.95]) * height
    count = int(rng.integers(12, 36)) if rng.random() > 0.04 else 2  # a dead stem has few
    levels, turns, lengths, sizes = rng.random((4, count))
    outline = 1.05 - levels if is_conifer else np.sqrt(1.02 - (2 * levels - 1) ** 2)
    lengths = spread * outline * (0.5 + 0.5 * lengths)
    turns *= 2 * math.pi
    shares = bare_share + (1 - bare_share) * levels
    tips = foot + shares[:, None] * axis
    roots = tips - (0 if is_conifer else 0.7) * lengths[:, None] * axis / height
    tips[:, 0] += lengths * np.cos(turns)
    tips[:, 1] += lengths * np.sin(turns)
    roots[:, 2] = np.maximum(roots[:, 2], 0.6 * bare_share * height)

    parts.tubes(code, np.array([[foot, foot + axis]]), girth, girth / 5)
    parts.tubes(code, np.stack([roots, tips], axis=1), girth * uniform(rng, 0.1, 0.3), 0.01)
    if girth > 0.12:
        parts.solid((*place, 0.15 * height), (0.5 * girth, 0.5 * girth, 0.15 * height))
    if count > 2:
        size = spread * uniform(rng, 0.18, 0.42) * (1.3 if site.leaf_depth < 0.3 else 1)
        radii = (size * (0.5 + sizes))[:, None] * (1, 1, uniform(rng, 0.4, 1))
        parts.tufts(
            code, tips, radii * (1 if has_leaves else 0.5), site.leaf_depth + (not has_leaves)
        )
    if count > 2 and has_leaves:
        centre = (*(foot + axis * (1 + bare_share) / 2).tolist(),)
        half_sides = 0.8 * spread, 0.8 * spread, height * (1 - bare_share) / 2.3
        parts.solid(centre, half_sides, extinction=site.extinction * uniform(rng, 0.5, 1.5))


def _bushes(
    parts: Solids, site: Scenery, context: AugmentContext, count: int, rng: np.random.Generator
) -> None:
    for _ in range(count):
        spot = Spot(*site.place(1, rng), uniform(rng, 0, math.pi))
        street.shrub(parts, context.vegetation, spot, site.leaf_depth, rng)
