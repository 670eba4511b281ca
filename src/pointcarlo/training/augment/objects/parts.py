"""The parts of which a simulated scene is built. The ground is the plane z = 0."""

import math

import numpy as np

RING, BLOCK, TUBE, TUFT = range(4)
# A part's row has its shape, its class, how far its echoes scatter, the share of its windows'
# echoes that are lost, its origin, and six numbers that `Solids` describes for each shape.
SHAPE, CODE, SCATTER, GLASS, ORIGIN, SIZES, COLUMNS = 0, 1, 2, 3, 4, 7, 13


class Solids:
    """Collects the surfaces that give echoes, and the solids that cast shadows."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, ...]] = []
        self._tables = [np.empty((0, COLUMNS))]
        self._solids: list[tuple[float, ...]] = []

    def ring(self, code: int, inner: float, outer: float, stretch: float) -> None:
        """Adds level ground between two radii, stretched along x."""
        self._rows.append((RING, code, 0, 0, 0, 0, 0, inner, outer, stretch, 0, 0, 0))

    def block(
        self,
        code: int,
        foot: tuple[float, float, float],
        heading: float,
        height: float,
        base: tuple[float, float],
        top: tuple[float, float] | None = None,
        scatter: float = 0.0,
        glass: float = 0.0,
    ) -> None:
        """Adds four sides and a lid, from the half sides of its base and top. It may be a roof."""
        sizes = *base, *(top or base), height, heading
        self._rows.append((BLOCK, code, scatter, glass, *foot, *sizes))
        if top is None and not scatter and min(base) > 0.3:
            centre = foot[0], foot[1], foot[2] + height / 2 - 0.05
            self.solid(centre, (base[0] - 0.2, base[1] - 0.2, height / 2), heading)

    def tubes(self, code: int, members: np.ndarray, first: object, last: object) -> None:
        """Adds cones, given their ends [N, 2, 3] and the radii at those ends."""
        table = self._table(TUBE, code, members[:, 0])
        table[:, SIZES : SIZES + 3] = members[:, 1] - members[:, 0]
        table[:, SIZES + 3], table[:, SIZES + 4] = first, last

    def tufts(self, code: int, centres: np.ndarray, radii: np.ndarray, depth: float) -> None:
        """Adds ellipsoids of leaves, whose echoes come from up to `depth` radii within."""
        table = self._table(TUFT, code, centres)
        table[:, SCATTER], table[:, SIZES : SIZES + 3] = depth, radii

    def solid(
        self,
        centre: tuple[float, float, float],
        half_sides: tuple[float, float, float],
        heading: float = 0.0,
        extinction: float = 0.0,
    ) -> None:
        """Adds an opaque box, or an ellipsoid that stops this share of the pulses in each metre."""
        self._solids.append(
            (*centre, *half_sides, math.cos(heading), math.sin(heading), extinction)
        )

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the parts [N, COLUMNS] and the solids [M, 9]."""
        parts = np.concatenate([np.array(self._rows).reshape(-1, COLUMNS), *self._tables])
        return parts, np.array(self._solids, np.float64).reshape(-1, 9)

    def _table(self, shape: int, code: int, origins: np.ndarray) -> np.ndarray:
        self._tables.append(table := np.zeros((len(origins), COLUMNS)))
        table[:, SHAPE], table[:, CODE], table[:, ORIGIN:SIZES] = shape, code, origins
        return table
