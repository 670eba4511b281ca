"""Kernels for what is done to every crop, or for each of its many houses and plants."""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, helper, kernel
from pointcarlo.ops.runtime.simd import LANES, less_bits, load
from pointcarlo.training.augment.context import GABLED, HIPPED


@kernel
def turn(points: Array, factors: Array, out: Array) -> None:
    """Turns and scales the points.

    `factors` has the east and north parts of each new axis in plan, and then the three scales.
    """
    a, b, c, d = factors[0], factors[1], factors[2], factors[3]
    for row in range(len(points)):
        east, north = points[row, 0], points[row, 1]
        out[row, 0] = (east * a + north * b) * factors[4]
        out[row, 1] = (east * c + north * d) * factors[5]
        out[row, 2] = points[row, 2] * factors[6]


@kernel
def compress(
    stays: Array, crop: tuple[Array, Array, Array], out: tuple[Array, Array, Array]
) -> None:
    """Copies the rows that stay, with no branch to mispredict. `out` needs one row to spare."""
    (points, values, targets), (new_points, new_values, new_targets) = crop, out
    count = np.uintp(0)
    for row in range(len(stays)):
        for axis in range(3):
            new_points[count, axis] = points[row, axis]
        new_targets[count] = targets[row]
        count += np.uintp(stays[row])
    for column in range(values.shape[1]):
        count = np.uintp(0)
        for row in range(len(stays)):
            new_values[count, column] = values[row, column]
            count += np.uintp(stays[row])


@kernel
def within(plan: Array, box: tuple[float, ...], rows: Array, places: Array) -> int:
    """Lists the points in a turned rectangle, with their places [2, N] in its frame.

    `plan` [2, N] is padded with NaN to whole vectors.
    """
    x, y, half_length, half_width = np.float32(box[0]), np.float32(box[1]), box[4], box[5]
    cos, sin = np.float32(box[2]), np.float32(box[3])
    count = 0
    for first in range(0, plan.shape[1], LANES):
        east, north = load(plan, (0, first)) - x, load(plan, (1, first)) - y
        along, across = east * cos + north * sin, north * cos - east * sin
        bits = less_bits(along, half_length) & less_bits(-half_length, along)
        bits &= less_bits(across, half_width) & less_bits(-half_width, across)
        row = first
        while bits:
            if bits & 1:
                right, up = plan[0, row] - x, plan[1, row] - y
                places[0, count], places[1, count] = right * cos + up * sin, up * cos - right * sin
                rows[count] = row
                count += 1
            bits, row = bits >> 1, row + 1
    return count


@helper
def _roof(wing: tuple[float, ...], along: float, across: float) -> tuple[float, float]:
    x, y, length, width, eaves, pitch, shape = wing
    first, second = length - abs(along - x), width - abs(across - y)
    depth = first if first < second else second
    rise = second if length >= width else first
    if shape != GABLED:
        rise = depth if shape == HIPPED else (across - y + width) / 3
    return eaves + pitch * rise if depth > 0 else -np.inf, depth


@kernel
def roof_height(wing: tuple[float, ...], along: float, across: float) -> float:
    return _roof(wing, along, across)[0]


@kernel
def roofs(wings: Array, places: Array, heights: Array, depths: Array) -> None:
    """Returns the highest of the wings' roofs, and the greatest distance within one's outline."""
    for place in range(len(heights)):
        heights[place] = depths[place] = -np.inf
    for number in range(len(wings)):
        w = wings[number]
        wing = w[0], w[1], w[2], w[3], w[4], w[5], w[6]
        for place in range(len(heights)):
            height, depth = _roof(wing, places[0, place], places[1, place])
            heights[place] = height if height > heights[place] else heights[place]
            depths[place] = depth if depth > depths[place] else depths[place]


@kernel
def total_in_cells(plan: Array, points: Array, rows: Array, sums: Array, counts: Array) -> None:
    """Adds the rows' heights to the cells nearest to their places [2, N]."""
    half = np.float32(0.5)
    for row in rows:
        cell = int(plan[0, row] + half), int(plan[1, row] + half)
        sums[cell] += points[row, 2]
        counts[cell] += 1


@kernel
def interpolate(grid: Array, plan: Array, out: Array) -> None:
    """Interpolates the grid bilinearly at the places [2, N]."""
    one = np.float32(1)
    for place in range(len(out)):
        column, row = np.uint32(plan[0, place]), np.uint32(plan[1, place])
        u, v = plan[0, place] - np.float32(column), plan[1, place] - np.float32(row)
        west = (one - v) * grid[column, row] + v * grid[column, row + 1]
        east = (one - v) * grid[column + 1, row] + v * grid[column + 1, row + 1]
        out[place] = (one - u) * west + u * east


@kernel
def smooth_noise(table: Array, points: Array, frame: tuple[float, ...], out: Array) -> None:
    """Blends the entries of a table of 64 × 64, which repeats over the plane.

    `frame` has the cosine and sine of the table's heading over its cells' side, and its offset.
    """
    cos, sin, east, north = frame
    for row in range(len(out)):
        u = points[row, 0] * cos + points[row, 1] * sin + east
        v = points[row, 1] * cos - points[row, 0] * sin + north
        i, j = int(np.floor(u)), int(np.floor(v))
        u, v = u - i, v - j
        u, v = u * u * (3 - 2 * u), v * v * (3 - 2 * v)
        left, right, low, high = i & 63, (i + 1) & 63, j & 63, (j + 1) & 63
        first = table[left, low] + v * (table[left, high] - table[left, low])
        second = table[right, low] + v * (table[right, high] - table[right, low])
        out[row] = first + u * (second - first)
