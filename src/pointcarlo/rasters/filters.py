"""Filters of images [rows, columns]. A result depends on the cells within a stated distance."""

import numpy as np

from pointcarlo.kernels.cpu import Array, kernel


def enclosed(mask: Array, radius: float, overhang: float) -> Array:
    """The mask with the gaps that no disc of this radius fits in. It sees twice that far.

    Its edge moves out by `overhang`. Without any, a disc's tip would reach into every notch.
    """
    if mask.all():
        return mask
    return ~_within(~_within(mask, float(radius)), float(radius - overhang))


@kernel
def _within(mask: Array, radius: float) -> Array:
    """The cells that lie within the radius of a true one. The time does not depend on it."""
    rows, columns = mask.shape
    far = int(radius) + 1
    # The distance to the nearest true cell of the same column, and how far sideways that reaches.
    distances, widths = np.empty((rows, columns), np.int16), np.empty(far + 1, np.int64)
    for distance in range(far):
        widths[distance] = int(np.sqrt(radius * radius - distance * distance))
    widths[far] = -1
    for column in range(columns):
        distances[0, column] = 0 if mask[0, column] else far
    for row in range(1, rows):
        below, here, is_set = distances[row - 1], distances[row], mask[row]
        for column in range(columns):
            here[column] = 0 if is_set[column] else min(below[column] + 1, far)
    for row in range(rows - 2, -1, -1):
        above, here = distances[row + 1], distances[row]
        for column in range(columns):
            here[column] = min(here[column], above[column] + 1)
    near = np.empty((rows, columns), np.bool_)
    for row in range(rows):
        left = right = -1
        for column in range(columns):
            right = max(right - 1, widths[np.uint16(distances[row, column])])
            near[row, column] = right >= 0
        for column in range(columns - 1, -1, -1):
            left = max(left - 1, widths[np.uint16(distances[row, column])])
            near[row, column] |= left >= 0
    return near


@kernel
def fill_gaps(image: Array, wanted: Array, passes: int) -> None:
    """Gives wanted cells that hold NaN the median of their neighbours, one ring in each pass.

    The lower median is a value that was measured, so no ramp appears at the foot of a wall.
    """
    rows, columns = image.shape
    gaps, count = np.empty((rows * columns, 2), np.int32), 0
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            gaps[count, 0], gaps[count, 1] = row, column
            count += wanted[row, column] & np.isnan(image[row, column])
    medians, known = np.empty(count, np.float32), np.empty(9, np.float32)
    for _ in range(passes):
        for gap in range(count):
            found = 0
            for row in range(gaps[gap, 0] - 1, gaps[gap, 0] + 2):
                for column in range(gaps[gap, 1] - 1, gaps[gap, 1] + 2):
                    value = image[row, column]
                    if not np.isnan(value):
                        # An insertion sort, with no branch that depends on the values.
                        for place in range(found):
                            known[place], value = min(known[place], value), max(known[place], value)
                        known[found], found = value, found + 1
            medians[gap] = known[(found - 1) // 2] if found else np.nan
        left = 0
        for gap in range(count):
            image[gaps[gap, 0], gaps[gap, 1]] = medians[gap]
            gaps[left, 0], gaps[left, 1] = gaps[gap, 0], gaps[gap, 1]
            left += np.isnan(medians[gap])
        count = left


def closed(image: Array, radius: int) -> Array:
    """Raises each hollow that a square of this radius does not fit in. It sees twice that far."""
    return -_highest_within(-_highest_within(image, radius), radius)


@kernel
def _highest_within(image: Array, radius: int) -> Array:
    """The image must hold no NaN. Each inner loop runs along a row, and becomes vector code."""
    rows, columns = image.shape
    highest, line = image.copy(), np.empty(columns, np.float32)
    for row in range(rows):
        line[:] = -np.inf
        for other in range(max(row - radius, 0), min(row + radius + 1, rows)):
            source = image[other]
            for column in range(columns):
                line[column] = max(line[column], source[column])
        for step in range(-radius, radius + 1):
            source, target = line[max(step, 0) :], highest[row, max(-step, 0) :]
            for column in range(columns - abs(step)):
                target[column] = max(target[column], source[column])
    return highest
