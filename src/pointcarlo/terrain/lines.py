"""Fits a straight line to the points of a fence or a pole."""

from pointcarlo.ops.runtime.cpu import Array, borrowing


@borrowing
def straighten(across: Array, along: Array, count: int, radius: float) -> None:
    """Improves a guessed line, by a least-squares fit to the points within `radius` of it.

    The first `count` points lie at the distances `along` the line, with the offsets `across` it on
    one or two axes. Their offsets are replaced by those from the fitted line.
    """
    for axis in range(len(across)):
        n = st = sd = tt = td = 0.0
        for point in range(count):
            squared = 0.0
            for each in range(len(across)):
                squared += across[each, point] ** 2
            if squared < radius**2:
                t, d = along[point], across[axis, point]
                n, st, sd, tt, td = n + 1, st + t, sd + d, tt + t * t, td + t * d
        n = max(n, 1.0)
        slope = (td - st * sd / n) / (tt - st * st / n + 1)
        for point in range(count):
            across[axis, point] -= (sd - slope * st) / n + slope * along[point]
