"""Kernels that read a crop's scattered rows from the store."""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, kernel


@kernel
def thin(rng: np.random.Generator, share: np.float32, picks: Array) -> int:
    """Draws for each number below the length of `picks`, and lists those that stay."""
    count = np.uintp(0)
    for number in range(len(picks)):
        picks[count] = number
        count += np.uintp(rng.random(dtype=np.float32) < share)
    return int(count)


@kernel
def locate(
    points: Array, spans: Array, step: int, centre: Array, picks: Array, squares: Array
) -> None:
    """Turns ascending `picks`, which count every `step`-th row of the spans, into rows.

    `squares` gets their squared distances in plan from the centre.
    """
    pick = passed = 0
    for span in range(len(spans)):
        start = spans[span, 0]
        end = passed + (spans[span, 1] - start + step - 1) // step
        while pick < len(picks) and picks[pick] < end:
            picks[pick] = start + (picks[pick] - passed) * step
            pick += 1
        passed = end
    # A loop of its own, so that many reads are under way at once.
    for pick in range(len(picks)):
        row = np.uintp(picks[pick])
        east, north = np.float32(points[row, 0] - centre[0]), np.float32(points[row, 1] - centre[1])
        squares[pick] = east * east + north * north


@kernel
def gather(
    stored: tuple[Array, Array, Array],
    rows: Array,
    centre: Array,
    columns: Array,
    crop: tuple[Array, Array, Array],
) -> None:
    """Copies the rows' points, less the centre, their values in `columns`, and their labels."""
    points, values, labels = stored
    offsets, chosen, targets = crop
    for place in range(len(rows)):
        row = np.uintp(rows[place])
        for axis in range(3):
            offsets[place, axis] = points[row, axis] - centre[axis]
        for column in range(len(columns)):
            chosen[place, column] = values[row, np.uintp(columns[column])]
        targets[place] = labels[row]
