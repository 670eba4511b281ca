"""Heights above the lowest point nearby, from full grids: several times faster than sorting."""

from collections.abc import Sequence

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, kernel

# Beyond so many cells for each point, and a few more, a grid would cost more than it saves.
_MOST_CELLS_PER_POINT, _SPARE_CELLS = 16, 1 << 16


def heights_above_lowest(points: Array, cells: Sequence[float]) -> Array | None:
    """[cells, N], or None for points that lie too far apart for a full grid."""
    places = np.empty((2, len(points)), points.dtype)
    for axis, out in enumerate(places):
        np.divide(points[:, axis], points.dtype.type(cells[0]), out=out)
    firsts = np.floor(places, out=places).min(axis=1)
    sizes = (places.max(axis=1).astype(np.float64) - firsts + 1).tolist()
    if not sizes[0] * sizes[1] <= _MOST_CELLS_PER_POINT * len(points) + _SPARE_CELLS:
        return None
    places -= firsts[:, None]
    places, z = places.astype(np.uint32), points[:, 2].copy()
    centres = [
        (np.arange(n) + first + 0.5) * cells[0] for first, n in zip(firsts, sizes, strict=True)
    ]
    heights = np.empty((len(cells), len(z)), z.dtype)
    for cell, out in zip(cells, heights, strict=True):
        larger = (np.floor(along / cell) for along in centres)
        columns, rows = ((along - along[0]).astype(np.uint32) for along in larger)
        grid = np.full((int(columns[-1]) + 3, int(rows[-1]) + 3), np.inf, z.dtype)
        _lower(places, columns, rows, z, grid)
        grid = np.minimum(np.minimum(grid[:-2], grid[1:-1]), grid[2:])
        grid = np.minimum(np.minimum(grid[:, :-2], grid[:, 1:-1]), grid[:, 2:])
        _subtract(places, columns, rows, z, grid, out)
    return heights


@kernel
def _lower(places: Array, columns: Array, rows: Array, z: Array, grid: Array) -> None:
    """`columns` and `rows` lead from the smallest cells to the grid's, which has a border."""
    inner = grid[1:, 1:]
    for point in range(len(z)):
        column, row = columns[places[0, point]], rows[places[1, point]]
        inner[column, row] = z[point] if z[point] < inner[column, row] else inner[column, row]


@kernel
def _subtract(
    places: Array, columns: Array, rows: Array, z: Array, grid: Array, out: Array
) -> None:
    for point in range(len(z)):
        out[point] = z[point] - grid[columns[places[0, point]], rows[places[1, point]]]
