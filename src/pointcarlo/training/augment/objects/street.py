"""The designs of vehicles, fences and poles, and of the hedges and shrubs that resemble them.

The same parts are scanned from the air by `clutter`, and from nearby by `close-range`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pointcarlo.training.augment.context import log_uniform, pick, uniform
from pointcarlo.training.augment.objects import power_lines
from pointcarlo.training.augment.objects.parts import Solids

CAR, PICKUP, VAN, LORRY = range(4)
_VEHICLE_SHARES = 0.68, 0.08, 0.14, 0.1
# The ranges of each kind's length, width and height.
_VEHICLE_SIZES = (
    ((3.5, 5.1), (1.6, 1.95), (1.35, 1.85)),
    ((4.9, 6.2), (1.8, 2.05), (1.65, 2.0)),
    ((4.5, 7.0), (1.85, 2.3), (1.9, 2.9)),
    ((5.8, 13.0), (2.25, 2.55), (2.8, 3.9)),
)


class Spot(NamedTuple):
    """Where an object stands, and the direction of its length."""

    x: float
    y: float
    heading: float = 0.0

    def at(self, along: Any, across: Any, z: Any) -> tuple[Any, Any, Any]:
        """Returns the x, y and z of a place in the object's frame, or of arrays of places."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos, z


def vehicle_row(
    parts: Solids, code: int, spot: Spot, count: int, angle: float, rng: np.random.Generator
) -> None:
    """Adds a row of bays round the spot. Its vehicles are turned by `angle` from the row."""
    kind = pick(rng, _VEHICLE_SHARES)
    is_fleet = kind == LORRY or (kind == VAN and rng.random() < 0.5)
    length, width = (sizes[1] for sizes in _VEHICLE_SIZES[kind if is_fleet else CAR][:2])
    bay = (width + 0.4) / math.sin(angle) if angle else length + 0.3
    bay, taken = bay * uniform(rng, 1, 1.3), uniform(rng, 0.5, 1.2)
    for place in range(count):
        if count == 1 or rng.random() < taken:
            along = (place - (count - 1) / 2) * bay + uniform(rng, -0.2, 0.2)
            x, y, _ = spot.at(along, uniform(rng, -0.3, 0.3), 0)
            turn = angle + uniform(rng, -0.06, 0.06) + math.pi * (rng.random() < 0.5)
            own = kind if is_fleet else pick(rng, (0.8, 0.12, 0.08))
            _vehicle(parts, code, Spot(x, y, spot.heading + turn), own, rng)


def _vehicle(parts: Solids, code: int, spot: Spot, kind: int, rng: np.random.Generator) -> None:
    length, width, height = (uniform(rng, *sizes) for sizes in _VEHICLE_SIZES[kind])
    length, width, heading = length / 2, width / 2, spot.heading
    floor = height * uniform(rng, 0.11, 0.2)
    waist = height * uniform(rng, 0.55, 0.68) if kind < VAN else uniform(rng, 1, 1.4)
    belt = (floor + waist) * uniform(rng, 0.5, 0.62)
    # Dark paint sends few pulses back.
    dark, dents = 0.85 * rng.random() ** 4, 0.03 * rng.random() ** 2

    low = length - uniform(rng, 0.05, 0.25), width - uniform(rng, 0.02, 0.12)
    high = length - uniform(rng, 0.1, 1.1), width - uniform(rng, 0.04, 0.16)
    parts.block(
        code, spot.at(0, 0, floor), heading, belt - floor, low, (length, width), dents, dark
    )
    parts.block(
        code, spot.at(0, 0, belt), heading, waist - belt, (length, width), high, dents, dark
    )
    core = high[0] - 0.1, high[1] - 0.1, (waist - floor) / 2 - 0.04
    parts.solid(spot.at(0, 0, (floor + waist) / 2), core, heading)
    for axle in (-0.62 * length, 0.62 * length):
        tread, tyre = (0.1, width), (1.4 * floor, width)
        parts.block(code, spot.at(axle, 0, 0), heading, floor, tread, tyre)

    if kind >= VAN:
        nose = uniform(rng, 0.3, 1.9) * (rng.random() < 0.8)
        box, top = (length - nose / 2, width), height - waist
        lid = box[0] - uniform(rng, 0, 0.35), width - uniform(rng, 0, 0.15)
        glass = uniform(rng, 0.3, 0.8) * (rng.random() < 0.25)
        parts.block(code, spot.at(-nose / 2, 0, waist), heading, top, box, lid, dents, glass)
        core = lid[0] - 0.1, lid[1] - 0.1, top / 2 - 0.04
        parts.solid(spot.at(-nose / 2, 0, waist + top / 2), core, heading)
        cabin, middle, height = nose / 2 + 0.3, length - nose, waist + top * uniform(rng, 0.4, 0.9)
    else:
        cabin = length * (uniform(rng, 0.62, 0.8) if kind == CAR else uniform(rng, 0.36, 0.5))
        middle = (length - cabin) * (uniform(rng, -0.8, -0.1) if kind == CAR else 0.2)
    roof = cabin * uniform(rng, 0.55, 0.85), width * uniform(rng, 0.7, 0.85)
    crown, camber = (0.5 * roof[0], 0.5 * roof[1]), uniform(rng, 0.03, 0.16)
    height -= camber
    parts.block(code, spot.at(middle, 0, height), heading, camber, roof, crown, dents, dark)
    foot, glass = spot.at(middle, 0, waist), uniform(rng, 0.3, 0.95)
    parts.block(code, foot, heading, height - waist, (cabin, high[1]), roof, 0.03, glass)
    # The seats show through the windows.
    seats = 0.6 * roof[0], 0.8 * roof[1], 0.5 * (height - waist)
    parts.tufts(code, np.array([foot]), np.array([seats]), 1)


def fence(parts: Solids, code: int, spot: Spot, length: float, rng: np.random.Generator) -> None:
    """Adds a wall, a fence of boards or mesh, or one of rails. It reaches `length` either way."""
    height, form = uniform(rng, 0.7, 2.3), pick(rng, (0.25, 0.3, 0.25, 0.2))
    if form == 0:
        parts.block(code, spot.at(0, 0, 0), spot.heading, height, (length, uniform(rng, 0.07, 0.2)))
        return
    ends = np.array([spot.at(-length, 0, 0), spot.at(length, 0, 0)])
    feet = np.linspace(ends[0], ends[1], 2 + int(2 * length / uniform(rng, 1.5, 4)))
    members = np.stack([feet, feet + np.array([0, 0, height + 0.1 * rng.random()])], axis=1)
    if form < 3:
        gaps = uniform(rng, 0, 0.3) if form == 1 else uniform(rng, 0.4, 0.9)
        parts.block(code, spot.at(0, 0, 0.05), spot.heading, height, (length, 0.02), glass=gaps)
    else:
        levels = np.linspace(height, 0.3, rng.integers(1, 5))
        members = np.r_[members, ends + levels[:, None, None] * (0, 0, 1)]
    radius = uniform(rng, 0.025, 0.06)
    parts.tubes(code, members, radius, radius)


def hedge(parts: Solids, code: int, spot: Spot, length: float, rng: np.random.Generator) -> None:
    """Adds a clipped hedge, or one that has grown out. It reaches `length` either way."""
    width, depth = log_uniform(rng, 0.35, 1.6), log_uniform(rng, 0.045, 0.2)
    height = uniform(rng, 0.6, 2 + 1.3 * width)
    top = length - 0.2, width * uniform(rng, 0.4, 1)
    parts.block(code, spot.at(0, 0, 0), spot.heading, height, (length, width), top, depth)
    parts.solid(spot.at(0, 0, 0), (1.2 * length, width, height), spot.heading, 0.1 / depth)
    if rng.random() < 0.5:
        count = 1 + int(length / width * uniform(rng, 0.7, 1.5))
        centres = np.linspace(spot.at(-top[0], 0, 0), spot.at(top[0], 0, 0), count)
        centres += rng.normal(0, 0.25 * width, (count, 3))
        centres[:, 2] += height - width * uniform(rng, 0.3, 0.8)
        parts.tufts(code, centres, width * rng.uniform(0.6, 1.25, (count, 3)), 2 * depth / width)


def shrub(parts: Solids, code: int, spot: Spot, depth: float, rng: np.random.Generator) -> None:
    """Adds a dome or a clump of them, whose echoes come from up to `depth` radii within."""
    radius, count = log_uniform(rng, 0.45, 2.2), (1, 2, 4, 7)[pick(rng, (0.25, 0.2, 0.3, 0.25))]
    height = min(radius * log_uniform(rng, 0.7, 2.4), 4)
    along, across, rise = rng.normal(0, 0.4 * radius * (count > 1), (3, count))
    along *= uniform(rng, 1, 2.5)
    centres = np.stack(spot.at(along, across, 0.4 * (height + rise)), axis=1)
    radii = rng.uniform(0.75, 1.2, (count, 3)) * (radius, radius, 0.6 * height) / count**0.2
    parts.tufts(code, centres, radii, depth)


def pole(parts: Solids, code: int, spot: Spot, rng: np.random.Generator) -> None:
    """Adds a pole with a lamp or a sign, or a wooden one with crossarms and a transformer."""
    if is_wooden := rng.random() < 0.3:
        members, radius = power_lines.pole(rng).members, uniform(rng, 0.1, 0.2)
    else:
        members, radius = power_lines.street_pole(rng), uniform(rng, 0.03, 0.14)
    lean = members[:, :, 2:] * rng.normal(0, 0.02 if is_wooden else 0.005, 3)
    members = np.stack(spot.at(*np.moveaxis(members + lean, 2, 0)), axis=2)
    parts.tubes(code, members[:1], radius, 0.7 * radius)
    parts.tubes(code, members[1:], 0.05, 0.04)
    x, y, z = members[0 if is_wooden else -1, 1].tolist()
    if is_wooden and rng.random() < 0.3:
        parts.block(code, (x + 0.4, y, z - uniform(rng, 1.5, 3)), 0, 1, (0.28, 0.28))
    elif not is_wooden:
        height, sides = uniform(rng, 0.15, 0.9), (uniform(rng, 0.03, 0.2), uniform(rng, 0.15, 0.45))
        parts.block(code, (x, y, z - height), uniform(rng, 0, math.pi), height, sides)


def box(parts: Solids, code: int, spot: Spot, rng: np.random.Generator) -> None:
    """Adds a bollard, a bin or a cabinet."""
    width = uniform(rng, 0.08, 0.4)
    sides = width * uniform(rng, 1, 1.8), width
    parts.block(code, spot.at(0, 0, 0), spot.heading, uniform(rng, 0.7, 1.7), sides)
