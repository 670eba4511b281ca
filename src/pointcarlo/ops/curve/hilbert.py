"""The Hilbert curve as a state machine, after Hamilton's "Compact Hilbert indices".

A state is the corner at which the curve enters a cube, and the axis along which it leaves. Entry
`8 * state + octant` of `STEPS` is `8 * the octant's own state + its rank along the curve`.
"""

DEEPEST = 16  # halvings of a cloud's box


def _rotate(corner: int, steps: int) -> int:
    return (corner << steps % 3 | corner >> 3 - steps % 3) & 7


def _step(state: int, octant: int) -> int:
    entry, axis = divmod(state, 3)
    corners = [rank ^ rank >> 1 for rank in range(8)]
    rank = corners.index(_rotate(octant ^ entry, -axis - 1))
    entry ^= _rotate(corners[max(rank - 1, 0) & ~1], axis + 1)
    axis = (axis + (0, 1, 1, 2, 2, 1, 1, 0)[rank] + 1) % 3
    return 8 * (3 * entry + axis) + rank


STEPS = tuple(_step(state, octant) for state in range(24) for octant in range(8))
