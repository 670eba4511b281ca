"""The kernel that puts echoes on a simulated scene's parts, and drops those that are hidden."""

import math

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing, helper, kernel
from pointcarlo.training.augment.objects.parts import (
    BLOCK,
    CODE,
    GLASS,
    ORIGIN,
    RING,
    SCATTER,
    SHAPE,
    SIZES,
    TUBE,
)

Six = tuple[float, float, float, float, float, float]
Three = tuple[float, float, float]

# Leaves fill only part of a tuft's surface.
_LEAF_COVER = 0.6
_STOREY, _BAY = 3.0, 2.6


@kernel
def scan(
    parts: Array,
    solids: Array,
    extent: Three,
    eyes: Array,
    eyes_move: bool,
    candidates: int,
    rng: np.random.Generator,
    points: Array,
    codes: Array,
) -> int:
    """Tries about `candidates` places, writes those that an eye sees, and returns their number.

    `extent` has the radius of the dense core, the scene's stretch along x, and its radius.
    """
    core, stretch, reach = extent
    total = 0.0
    for part in parts:
        total += _area(part) * _falloff(_distances(part, stretch)[1], core)
    count = 0
    for part in parts:
        most = _falloff(_distances(part, stretch)[0], core)
        for _ in range(int(_area(part) * most * candidates / total + rng.random())):
            x, y, z, nx, ny, nz = _place(part, rng.random(), rng.random(), rng.random())
            x, y, z = x + part[ORIGIN], y + part[ORIGIN + 1], z + part[ORIGIN + 2]
            distance = math.sqrt((x / stretch) ** 2 + y * y)
            if z < 0 or distance > reach or rng.random() * most > _falloff(distance, core):
                continue
            eye = eyes[int(rng.random() * len(eyes))]
            ray = eye[0] - (0 if eyes_move else x), eye[1] - y, eye[2] - z
            length = math.sqrt(ray[0] ** 2 + ray[1] ** 2 + ray[2] ** 2)
            facing = (ray[0] * nx + ray[1] * ny + ray[2] * nz) / length
            # Leaves have no normal, and face every way.
            facing = 0.4 if nx == 0 and ny == 0 and nz == 0 else facing
            if rng.random() ** 2 > facing or count == len(points):
                continue
            if part[GLASS] and abs(nz) < 0.8 and _is_window(part, x + y, z):
                if rng.random() < part[GLASS]:
                    continue
                x, y = x - 0.12 * nx, y - 0.12 * ny
            if rng.random() < _transmittance(solids, (x, y, z), ray, length):
                inward = part[SCATTER] * rng.standard_normal() if part[SHAPE] == BLOCK else 0.0
                points[count, 0], points[count, 1] = x + inward * nx, y + inward * ny
                points[count, 2], codes[count] = z + inward * nz, part[CODE]
                count += 1
    return count


@helper
def _falloff(distance: float, core: float) -> float:
    return (core / max(distance, core)) ** 3


@borrowing
def _sizes(part: Array) -> Six:
    at = SIZES
    return part[at], part[at + 1], part[at + 2], part[at + 3], part[at + 4], part[at + 5]


@borrowing
def _distances(part: Array, stretch: float) -> tuple[float, float]:
    """Returns the part's least and its usual distance from the scene's centre, in plan."""
    a, b = _sizes(part)[:2]
    x, y = part[ORIGIN], part[ORIGIN + 1]
    if part[SHAPE] == RING:
        return a, (a + b) / 2
    if part[SHAPE] == TUBE:
        x, y, a, b = x + a / 2, y + b / 2, a / 2, b / 2
    middle, radius = math.sqrt((x / stretch) ** 2 + y * y), math.sqrt(a * a + b * b)
    return middle - radius, middle - radius / 3


@helper
def _faces(sizes: Six) -> Three:
    """Returns the areas of a block's two ends, its two sides and its lid."""
    length, width, top_length, top_width, height, _ = sizes
    ends = 2 * (width + top_width) * math.sqrt(height**2 + (length - top_length) ** 2)
    sides = 2 * (length + top_length) * math.sqrt(height**2 + (width - top_width) ** 2)
    return ends, sides, 4 * top_length * top_width


@borrowing
def _area(part: Array) -> float:
    a, b, c, d, e, _ = sizes = _sizes(part)
    if part[SHAPE] == RING:
        return math.pi * (b * b - a * a) * c
    if part[SHAPE] == BLOCK:
        ends, sides, lid = _faces(sizes)
        return ends + sides + lid
    if part[SHAPE] == TUBE:  # a beam is wider than a twig or a wire
        return math.pi * (d + e + 0.04) * math.sqrt(a * a + b * b + c * c)
    return _LEAF_COVER * 4 * math.pi * (a * b + b * c + c * a) / 3


@borrowing
def _place(part: Array, u: float, v: float, w: float) -> Six:
    """Turns three uniform draws into a point, relative to the part's origin, and its normal."""
    a, b, c, d, e, _ = sizes = _sizes(part)
    if part[SHAPE] == BLOCK:
        return _on_block(sizes, u, v, w)
    cos, sin = math.cos(2 * math.pi * u), math.sin(2 * math.pi * u)
    if part[SHAPE] == RING:
        radius = math.sqrt(a * a + v * (b * b - a * a))
        return radius * cos * c, radius * sin, 0.0, 0.0, 0.0, 1.0
    if part[SHAPE] == TUBE:
        v = _tapered(v, w, d + 0.02, e + 0.02)
        plan, radius = math.sqrt(a * a + b * b), d + v * (e - d)
        east, north = (a / plan, b / plan) if plan else (1.0, 0.0)
        rise, run = c / math.sqrt(plan * plan + c * c), plan / math.sqrt(plan * plan + c * c)
        nx, ny, nz = -north * cos - east * rise * sin, east * cos - north * rise * sin, run * sin
        return v * a + radius * nx, v * b + radius * ny, v * c + radius * nz, nx, ny, nz
    nz, depth = 2 * v - 1, part[SCATTER]
    nx, ny = math.sqrt(1 - nz * nz) * cos, math.sqrt(1 - nz * nz) * sin
    radius, is_solid = 1 + depth * (0.3 - w), depth < 0.3
    return (
        a * radius * nx,
        b * radius * ny,
        c * radius * nz,
        nx * is_solid,
        ny * is_solid,
        nz * is_solid,
    )


@helper
def _tapered(share: float, draw: float, first: float, last: float) -> float:
    """Turns a uniform share into one whose density goes evenly from `first` to `last`."""
    return share if draw * (first + last) < first + share * (last - first) else 1 - share


@helper
def _on_block(sizes: Six, u: float, v: float, w: float) -> Six:
    length, width, top_length, top_width, height, heading = sizes
    ends, sides, lid = _faces(sizes)
    face, u = w * (ends + sides + lid), 2 * u - 1
    # The draw's later digits choose among the two opposite faces, and serve the taper.
    side, draw = 1.0 if w * 512 % 1 < 0.5 else -1.0, w * 65536 % 1
    if face < ends:
        v = _tapered(v, draw, width, top_width)
        x, y = side * (length + v * (top_length - length)), u * (width + v * (top_width - width))
        nx, ny, nz = side * height, 0.0, length - top_length
    elif face < ends + sides:
        v = _tapered(v, draw, length, top_length)
        x, y = u * (length + v * (top_length - length)), side * (width + v * (top_width - width))
        nx, ny, nz = 0.0, side * height, width - top_width
    else:
        x, y, v, nx, ny, nz = u * top_length, (2 * v - 1) * top_width, 1.0, 0.0, 0.0, 1.0
    cos, sin, norm = math.cos(heading), math.sin(heading), math.sqrt(nx * nx + ny * ny + nz * nz)
    nx, ny = (nx * cos - ny * sin) / norm, (nx * sin + ny * cos) / norm
    return x * cos - y * sin, x * sin + y * cos, v * height, nx, ny, nz / norm


@borrowing
def _is_window(part: Array, along: float, z: float) -> bool:
    """Returns whether a place is glass.

    A building has rows of windows, and a raised block, such as a car's cabin, is all glass.
    """
    return part[ORIGIN + 2] > 0 or (along / _BAY % 1 < 0.5 and 0.3 < z / _STOREY % 1 < 0.8)


@borrowing
def _transmittance(solids: Array, point: Three, ray: Three, length: float) -> float:
    """Returns the share of the pulses that get from `point + ray` to `point`."""
    depth, plan = 0.0, ray[0] ** 2 + ray[1] ** 2
    for row in range(len(solids)):
        x, y, z = point[0] - solids[row, 0], point[1] - solids[row, 1], point[2] - solids[row, 2]
        a, b, c = solids[row, 3], solids[row, 4], solids[row, 5]
        if (x * ray[1] - y * ray[0]) ** 2 > (a * a + b * b) * plan:  # it passes by in plan
            continue
        cos, sin, extinction = solids[row, 6], solids[row, 7], solids[row, 8]
        start = (x * cos + y * sin) / a, (y * cos - x * sin) / b, z / c
        step = (ray[0] * cos + ray[1] * sin) / a, (ray[1] * cos - ray[0] * sin) / b, ray[2] / c
        if extinction:
            depth += extinction * length * _share_in_ball(start, step)
        elif _crosses_cube(start, step):
            return 0.0
    return math.exp(-depth)


@helper
def _share_in_ball(start: Three, step: Three) -> float:
    square = step[0] ** 2 + step[1] ** 2 + step[2] ** 2
    middle = -(start[0] * step[0] + start[1] * step[1] + start[2] * step[2]) / square
    spare = middle**2 - (start[0] ** 2 + start[1] ** 2 + start[2] ** 2 - 1) / square
    half = math.sqrt(max(spare, 0.0))
    return max(min(middle + half, 1.0) - max(middle - half, 0.0), 0.0)


@helper
def _crosses_cube(start: Three, step: Three) -> bool:
    enters, leaves = 0.0, 1.0
    for axis in range(3):
        first, second = (-1 - start[axis]) / step[axis], (1 - start[axis]) / step[axis]
        enters, leaves = max(enters, min(first, second)), min(leaves, max(first, second))
    return enters < leaves
