"""The kernel that traces an airborne scanner's pulses through simulated parts."""

import math
from typing import NamedTuple

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing, helper, kernel
from pointcarlo.training.augment.objects.parts import (
    BLOCK,
    CODE,
    GLASS,
    ORIGIN,
    SCATTER,
    SHAPE,
    SIZES,
    TUBE,
)

# What becomes of a pulse. One that splits has an echo from a part, and another from the ground.
PASSES, STOPS, SPLITS, IS_LOST = range(4)
# A block that scatters its echoes by more than this is made of leaves.
_ROUGHEST_SOLID = 0.04
# A ray is its place on the ground, relative to a part's origin, and its run for each metre of rise.
Ray = tuple[float, float, float, float, float]


class Sensor(NamedTuple):
    footprint: float
    """The radius of a pulse."""
    dead_zone: float
    """The least distance between two echoes of one pulse."""
    sensitivity: float
    """The chance of an echo from what a pulse only grazes."""
    penetration: float
    """A factor on how far a pulse gets into leaves. In summer, a hedge is as smooth as a car."""


@kernel
def trace(
    parts: Array,
    places: Array,
    slants: Array,
    sensor: Sensor,
    rng: np.random.Generator,
    hits: Array,
    codes: Array,
    fates: Array,
) -> None:
    """Finds the first echo of each pulse that would reach the ground at one of `places` [2, N].

    It writes the echo's place and height to `hits` [3, N], its class, and the pulse's fate.
    """
    count = places.shape[1]
    runs = np.empty((2, count))
    for pulse in range(count):
        line = int(rng.random() * len(slants))
        runs[0, pulse], runs[1, pulse] = slants[line, 0], slants[line, 1]
    hits[2], codes[:], fates[:] = 0, 0, PASSES
    for part in parts:
        x, y, z, reach = part[ORIGIN], part[ORIGIN + 1], part[ORIGIN + 2], _reach(part)
        for pulse in range(count):
            east, north = places[0, pulse] - x, places[1, pulse] - y
            if east * east + north * north > reach * reach:
                continue
            ray = east, north, -z, runs[0, pulse], runs[1, pulse]
            height, fate = _echo(part, ray, sensor, rng)
            if fate != PASSES and height > hits[2, pulse]:
                # The ground has no echo if a lower part has stopped the pulse.
                is_shaded = fate == SPLITS and fates[pulse] in (STOPS, IS_LOST)
                hits[2, pulse], codes[pulse] = height, part[CODE]
                fates[pulse] = STOPS if is_shaded else fate
            elif fate in (STOPS, IS_LOST) and height > 0 and fates[pulse] == SPLITS:
                fates[pulse] = STOPS
    for pulse in range(count):
        if fates[pulse] == SPLITS and hits[2, pulse] < sensor.dead_zone:
            # The two echoes merge, and the sensor reports one of them or something in between.
            fates[pulse] = STOPS if rng.random() < 0.55 else PASSES
            hits[2, pulse] *= min(1.0, 0.3 + 2.5 * rng.random())
        for axis in range(2):
            hits[axis, pulse] = places[axis, pulse] + hits[2, pulse] * runs[axis, pulse]


@borrowing
def _reach(part: Array) -> float:
    """Returns how far from its origin, in plan, a part and its shadow may lie."""
    rise = part[SIZES + 4] if part[SHAPE] == BLOCK else abs(part[SIZES + 2])
    return math.hypot(part[SIZES], part[SIZES + 1]) + 0.5 * (part[ORIGIN + 2] + rise) + 0.5


@helper
def _echo(part: Array, ray: Ray, sensor: Sensor, rng: np.random.Generator) -> tuple[float, int]:
    """Returns the height of the part's echo, and what the part does to the pulse."""
    if part[SHAPE] == TUBE:
        height, miss = _nearest(part, ray)
        is_seen = miss < sensor.footprint and rng.random() < sensor.sensitivity
        return height, SPLITS if is_seen else PASSES
    if part[SHAPE] == BLOCK and part[SCATTER] <= _ROUGHEST_SOLID:
        return _solid_echo(part, ray, sensor, rng)
    if part[SHAPE] == BLOCK:
        (low, high), depth = _in_block(part, ray, 0.5 * sensor.footprint), part[SCATTER]
    else:
        low, high = _in_tuft(part, ray)
        depth = 0.6 * part[SCATTER] * min(part[SIZES], part[SIZES + 2])
    depth *= sensor.penetration
    inward = depth * rng.standard_exponential() if low < high else np.inf
    if inward > high - low:
        return 0.0, PASSES
    height = high - inward + (0.01 + 0.4 * depth) * rng.standard_normal()
    goes_on = rng.random() < math.exp(-0.25 * (high - low) / depth) + 0.6 * min(depth, 1.0)
    return height, SPLITS if goes_on else STOPS


@helper
def _solid_echo(
    part: Array, ray: Ray, sensor: Sensor, rng: np.random.Generator
) -> tuple[float, int]:
    low, high = _in_block(part, ray, sensor.footprint * rng.random())
    if low >= high:
        return 0.0, PASSES
    is_side = high < part[ORIGIN + 2] + part[SIZES + 4] - 0.01
    is_thin = min(part[SIZES], part[SIZES + 1]) < 0.05
    if rng.random() < part[GLASS] * (1.0 if is_side or is_thin else 0.5 * part[GLASS] ** 2):
        # A pulse goes through a fence's gaps, and is mostly lost on glass and dark paint.
        return high, PASSES if is_thin or rng.random() < 0.3 else IS_LOST
    high += part[SCATTER] * rng.standard_normal()
    inner = _in_block(part, ray, -0.5 * sensor.footprint)
    if inner[0] < inner[1] or (is_thin and not is_side and rng.random() < 0.2):
        return high, STOPS
    return high, SPLITS if rng.random() < 0.3 + sensor.sensitivity else PASSES


@borrowing
def _in_block(part: Array, ray: Ray, margin: float) -> tuple[float, float]:
    """Returns the heights between which the ray is in the block, whose sides `margin` moves out."""
    x, y, z, east, north = ray
    height, cos, sin = part[SIZES + 4], math.cos(part[SIZES + 5]), math.sin(part[SIZES + 5])
    low, high = 0.0, height
    for axis in range(2):
        run = east * cos + north * sin
        start, taper = x * cos + y * sin - z * run, (part[SIZES + 2 + axis] - part[SIZES + axis])
        for side in (-1.0, 1.0):
            room, closing = part[SIZES + axis] + margin - side * start, side * run - taper / height
            if closing > 0:
                high = min(high, room / closing)
            elif closing < 0:
                low = max(low, room / closing)
            elif room < 0:
                return 0.0, 0.0
        cos, sin = -sin, cos
    return low - z, high - z


@borrowing
def _in_tuft(part: Array, ray: Ray) -> tuple[float, float]:
    """Returns the heights between which the ray is in the ellipsoid."""
    a, b, c = part[SIZES], part[SIZES + 1], part[SIZES + 2]
    x, y, z, east, north, up = ray[0] / a, ray[1] / b, ray[2] / c, ray[3] / a, ray[4] / b, 1 / c
    square = east * east + north * north + up * up
    middle = -(x * east + y * north + z * up) / square
    half = math.sqrt(max(middle**2 - (x * x + y * y + z * z - 1) / square, 0.0))
    return max(middle - half, 0.0), middle + half


@borrowing
def _nearest(part: Array, ray: Ray) -> tuple[float, float]:
    """Returns the height at which the ray comes closest to the tube in plan, and the gap there."""
    x, y, z, east, north = ray
    a, b, c = part[SIZES], part[SIZES + 1], part[SIZES + 2]
    # Seen along the ray, the ray is a point and the tube is a segment.
    x, y, a, b = x - z * east, y - z * north, a - c * east, b - c * north
    share = min(max((x * a + y * b) / (a * a + b * b + 1e-9), 0.0), 1.0)
    radius = part[SIZES + 3] + share * (part[SIZES + 4] - part[SIZES + 3])
    return share * c - z, math.hypot(x - share * a, y - share * b) - radius
