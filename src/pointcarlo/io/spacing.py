"""How far apart a scan's points lie, measured without torch so that `info` starts at once."""

import numpy as np

_SAMPLES = 1000
_FIRST_WINDOW = 32
# Oblique, so that the rows of a grid and the walls of a room do not pile up at one position.
_DIRECTIONS = np.linalg.qr([[0.9, -0.4, 0.2], [0.41, 0.87, 0.13], [0.07, 0.11, 0.95]]).Q.T


def neighbor_distances(points: np.ndarray) -> np.ndarray:
    """For a fixed sample of finite points, the exact distance to the nearest other position."""
    if not len(points):
        return np.empty(0)
    rng = np.random.default_rng(0)
    sample = points[rng.choice(len(points), min(len(points), _SAMPLES), replace=False)]
    sample, repeats = np.unique(sample, axis=0, return_counts=True)
    spread = np.ptp(np.percentile(sample @ _DIRECTIONS.T, [25, 75], axis=0), axis=0)
    direction = _DIRECTIONS[spread.argmax()]
    positions = points @ direction
    order = positions.argsort()
    positions, ordered = positions[order], points[order]

    distances = []
    for point in sample:
        position = point @ direction
        middle = positions.searchsorted(position)
        window, nearest = _FIRST_WINDOW, np.inf
        # A point farther along the direction than the nearest so far cannot be nearer.
        while True:
            start, stop = max(middle - window, 0), min(middle + window, len(points))
            offsets = ordered[start:stop] - point
            squares = np.einsum("ij,ij->i", offsets, offsets)
            nearest = np.sqrt(squares.min(where=squares > 0, initial=np.inf))
            if (start == 0 or positions[start] < position - nearest) and (
                stop == len(points) or positions[stop - 1] > position + nearest
            ):
                break
            window *= 3
        distances.append(nearest)
    repeated = np.repeat(distances, repeats)
    return repeated[np.isfinite(repeated)]
