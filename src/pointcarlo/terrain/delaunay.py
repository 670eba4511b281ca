"""An exact Delaunay triangulation in plan, by inserting points one at a time and flipping edges.

Coordinates are rounded to whole units, so every test is exact, and ties are settled by the
coordinates alone. A triangle is therefore the same in every set of points that leaves its circle
empty, whatever their order. That is why windows which overlap give no seams.

Triangle t has the half-edges 3t, 3t + 1 and 3t + 2, counter-clockwise. `corners` holds the vertex
at which each starts, and `twins` the half-edge that runs the other way. Four vertices far outside
the points come last, so that no insertion ever lies outside the mesh.
"""

from functools import cached_property
from typing import Any

import numpy as np

from pointcarlo.kernels.cpu import Array, borrowing, even_chunks, kernel, run
from pointcarlo.survey.cells import box_of, plan_of, sort_by_key

UNITS_PER_METRE = 1024
# In units. Differences stay within 2²⁶, which `_in_circle` relies on.
_FRAME = 1 << 25
_WIDEST = _FRAME // 2
_GRAIN = 1 << 16


class Mesh:
    """The triangulation of points [N, 2 or more] that lie within 16 km of each other.

    Of points that coincide in plan, the first is the vertex.
    """

    def __init__(self, points: Array) -> None:
        self.count = len(points)
        self._origin, upper = np.rint(box_of(points) * UNITS_PER_METRE)
        self._width = int((upper - self._origin).max()) + 1
        if self._width > _WIDEST:
            raise ValueError("the points of one triangulation must lie within 16 km of each other")
        self._plan = _in_units(*plan_of(points), self._origin)
        order, _ = sort_by_key(*_insertion_keys(self._plan, self._width))
        self.corners, self._twins = _triangulate(self._plan, order)
        self.has_duplicates = len(self.corners) < 6 * self.count + 6

    def triangles(self) -> Array:
        """Returns the vertices [T, 3] of the triangles between the points."""
        triangles = self.corners.reshape(-1, 3)
        return triangles[(triangles < self.count).all(axis=1)]

    def edges(self) -> Array:
        """Returns the two vertices [E, 2] of each edge between the points."""
        return _edges(self.corners, self._twins, self.count)

    def on_hull(self) -> Array:
        """Returns which points lie on the hull."""
        found = np.zeros(self.count + 4, bool)
        found[self.corners.reshape(-1, 3)[np.flatnonzero(self.corners >= self.count) // 3]] = True
        return found[: self.count]

    def locate(self, points: Array) -> Array:
        """Returns the vertices [N, 3] of the triangle that holds each point.

        Outside the hull, at least one is a vertex of the frame, and so `count` or more.
        """
        found = np.empty((len(points), 3), np.int32)
        run(_locate, even_chunks(len(points), _GRAIN), self._arrays(), *plan_of(points), found)
        return found

    def interpolate(self, values: Array, points: Array) -> Array:
        """Interpolates the vertices' values [count, C] at the points.

        The result [N, C] is linear in each triangle, and NaN outside the hull.
        """
        found = np.empty((len(points), values.shape[1]))
        self.interpolate_rows(values, *plan_of(points), np.arange(len(points)), found)
        return found

    def interpolate_rows(self, values: Array, x: Array, y: Array, rows: Array, out: Array) -> None:
        """Interpolates at some rows of the points, and writes to the same rows of `out`."""
        values = np.require(values, np.float64, ["C", "W"])
        run(_interpolate, even_chunks(len(rows), _GRAIN), self._arrays(), x, y, rows, values, out)

    def _arrays(self) -> tuple[Any, ...]:
        return self._plan, self.corners, self._twins, *self._starts, self._origin

    @cached_property
    def _starts(self) -> tuple[Array, int]:
        """Returns a grid with about one vertex to a cell, which tells where to start a walk."""
        shift = int(self._width / max(self.count, 1) ** 0.5).bit_length()
        return _start_grid(self._plan, self.corners, (self._width >> shift) + 1, shift), shift


@kernel
def _in_units(x: Array, y: Array, origin: Array) -> Array:
    """Returns the int32 vertices [N + 4, 2], which end with those of the frame."""
    plan = np.empty((len(x) + 4, 2), np.int32)
    for point in range(len(x)):
        plan[point, 0] = np.rint(x[point] * UNITS_PER_METRE) - origin[0]
        plan[point, 1] = np.rint(y[point] * UNITS_PER_METRE) - origin[1]
    for corner, (east, north) in enumerate(((-1, -1), (1, -1), (1, 1), (-1, 1))):
        plan[len(x) + corner, 0], plan[len(x) + corner, 1] = east * _FRAME, north * _FRAME
    return plan


@kernel
def _insertion_keys(plan: Array, width: int) -> tuple[Array, int]:
    """Orders the points in rounds of growing samples, each of which snakes over the plane.

    The rounds keep the triangles well shaped as the mesh grows, and the snake keeps walks short.
    """
    count = len(plan) - 4
    keys = np.empty(count, np.int32)
    rounds = 1
    while 16 << 3 * rounds < count:
        rounds += 1
    sides, firsts = np.empty(rounds, np.int64), np.zeros(rounds + 1, np.int64)
    for turn in range(rounds):
        sides[turn] = int(np.sqrt((count >> 3 * (rounds - 1 - turn)) / 4)) + 1
        firsts[turn + 1] = firsts[turn] + sides[turn] ** 2
    for point in range(count):
        # A hash of the place, so that points which coincide keep their order.
        bits = (plan[point, 0] * 0x9E3779B1 + plan[point, 1] * 0x85EBCA6B) & 0xFFFFFFFF
        bits = ((bits ^ bits >> 15) * 0x2C1B3C6D) >> 24
        turn = rounds - 1
        while turn and not bits & 7:
            turn, bits = turn - 1, bits >> 3
        side = sides[turn]
        column, row = int(plan[point, 0] * (side / width)), int(plan[point, 1] * (side / width))
        keys[point] = firsts[turn] + column * side + (side - 1 - row if column & 1 else row)
    return keys, firsts[rounds]


@borrowing
def _following(edge: int) -> int:
    return edge - 2 if np.uint32(edge) % np.uint32(3) == 2 else edge + 1


@borrowing
def _side(plan: Array, start: int, end: int, x: int, y: int) -> int:
    """Returns twice the triangle's area.

    It is positive if x, y lies left of the line from start to end.
    """
    ax, ay = plan[np.uint32(start), 0] - x, plan[np.uint32(start), 1] - y
    return ax * (plan[np.uint32(end), 1] - y) - ay * (plan[np.uint32(end), 0] - x)


@borrowing
def _walk(plan: Array, corners: Array, twins: Array, edge: int, x: int, y: int) -> int:
    """Returns a half-edge of the triangle that holds x, y, found by walking from that of `edge`."""
    if _side(plan, corners[edge], corners[_following(edge)], x, y) < 0:
        edge = twins[edge]
    while True:
        second = _following(edge)
        third = _following(second)
        apex = corners[np.uint32(third)]
        if _side(plan, corners[np.uint32(second)], apex, x, y) < 0:
            edge = twins[np.uint32(second)]
        elif _side(plan, apex, corners[np.uint32(edge)], x, y) < 0:
            edge = twins[np.uint32(third)]
        else:
            return edge


@borrowing
def _rank(plan: Array, vertex: int) -> int:
    return (np.int64(plan[vertex, 0]) << 32) + plan[vertex, 1]


@borrowing
def _in_circle(plan: Array, a: int, b: int, c: int, d: int) -> bool:
    """Returns whether to flip the edge from a to b, with c on its left and d on its right."""
    x, y = np.int64(plan[np.uint32(d), 0]), np.int64(plan[np.uint32(d), 1])
    ax, ay = plan[np.uint32(a), 0] - x, plan[np.uint32(a), 1] - y
    bx, by = plan[np.uint32(b), 0] - x, plan[np.uint32(b), 1] - y
    cx, cy = plan[np.uint32(c), 0] - x, plan[np.uint32(c), 1] - y
    la, lb, lc = ax * ax + ay * ay, bx * bx + by * by, cx * cx + cy * cy
    ma, mb, mc = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
    # The estimate is off by less than 2⁵⁸. Where that leaves the sign in doubt, the determinant
    # fits in 64 bits, and so arithmetic that wraps round gives it exactly.
    estimate = float(la) * float(ma) + float(lb) * float(mb) + float(lc) * float(mc)
    if abs(estimate) > 2.0**60:
        return estimate > 0
    exact = np.int64(
        np.uint64(la) * np.uint64(ma)
        + np.uint64(lb) * np.uint64(mb)
        + np.uint64(lc) * np.uint64(mc)
    )
    if exact:
        return bool(exact > 0)
    return min(_rank(plan, c), _rank(plan, d)) < min(_rank(plan, a), _rank(plan, b))


@borrowing
def _link(twins: Array, edge: int, other: int) -> None:
    twins[np.uint32(edge)] = other
    if other >= 0:
        twins[np.uint32(other)] = edge


@kernel
def _triangulate(plan: Array, order: Array) -> tuple[Array, Array]:
    count = len(order)
    corners, twins = np.empty(6 * count + 6, np.int32), np.empty(6 * count + 6, np.int32)
    for edge, corner in enumerate((0, 1, 2, 0, 2, 3)):
        corners[edge], twins[edge] = count + corner, -1
    _link(twins, 2, 3)
    pending, used, edge = np.empty(count + 8, np.int32), 6, 0
    for point in order:
        x, y = np.int64(plan[point, 0]), np.int64(plan[point, 1])
        edge = _walk(plan, corners, twins, edge, x, y)
        second = _following(edge)
        third = _following(second)
        a, b, c = corners[edge], corners[second], corners[third]
        rank = _rank(plan, point)
        if rank == _rank(plan, a) or rank == _rank(plan, b) or rank == _rank(plan, c):
            continue
        # One triangle becomes three. If the point lies on an edge, one of them is flat, and the
        # first flip removes it.
        corners[third] = point
        corners[used], corners[used + 1], corners[used + 2] = b, c, point
        corners[used + 3], corners[used + 4], corners[used + 5] = c, a, point
        _link(twins, used, twins[second])
        _link(twins, used + 3, twins[third])
        _link(twins, second, used + 2)
        _link(twins, used + 1, used + 5)
        _link(twins, used + 4, third)
        pending[0], pending[1], pending[2] = edge, used, used + 3
        used, waiting = used + 6, 3
        while waiting:
            waiting -= 1
            edge = pending[waiting]  # it faces the new point
            twin = twins[np.uint32(edge)]
            if twin < 0:
                continue
            second, twin_second = _following(edge), _following(twin)
            twin_third = _following(twin_second)
            a, b = corners[np.uint32(edge)], corners[np.uint32(second)]
            far = corners[np.uint32(twin_third)]
            if _in_circle(plan, a, b, point, far):
                corners[np.uint32(second)], corners[np.uint32(twin_second)] = far, point
                _link(twins, edge, twins[np.uint32(twin_second)])
                _link(twins, twin, twins[np.uint32(second)])
                _link(twins, second, twin_second)
                pending[waiting], pending[waiting + 1] = edge, twin_third
                waiting += 2
    return corners[:used], twins[:used]


@kernel
def _edges(corners: Array, twins: Array, count: int) -> Array:
    edges, found = np.empty((len(corners) // 2, 2), np.int32), 0
    for edge in range(len(corners)):
        if twins[edge] > edge and max(corners[edge], corners[_following(edge)]) < count:
            edges[found, 0], edges[found, 1] = corners[edge], corners[_following(edge)]
            found += 1
    return edges[:found]


@kernel
def _start_grid(plan: Array, corners: Array, side: int, shift: int) -> Array:
    starts = np.zeros((side, side), np.int32)
    for edge in range(len(corners)):
        if corners[edge] < len(plan) - 4:
            starts[plan[corners[edge], 0] >> shift, plan[corners[edge], 1] >> shift] = edge
    # An empty cell takes the start of the one before it: along its column, or else its row.
    for column in range(side):
        for row in range(side):
            if not starts[column, row]:
                starts[column, row] = starts[column, row - 1] if row else starts[column - 1, 0]
    return starts


@borrowing
def _find(mesh: tuple, x: float, y: float) -> tuple[int, int, int, int, int]:
    """Returns the point in the mesh's units, and the vertices of its triangle."""
    plan, corners, twins, starts, shift, origin = mesh
    u = np.int64(min(max(np.rint(x * UNITS_PER_METRE) - origin[0], 1 - _FRAME), _FRAME - 1))
    v = np.int64(min(max(np.rint(y * UNITS_PER_METRE) - origin[1], 1 - _FRAME), _FRAME - 1))
    last = len(starts) - 1
    start = starts[min(max(u >> shift, 0), last), min(max(v >> shift, 0), last)]
    edge = _walk(plan, corners, twins, start, u, v)
    second = _following(edge)
    return int(u), int(v), corners[edge], corners[second], corners[_following(second)]


@kernel
def _locate(mesh: tuple, x: Array, y: Array, found: Array, first: int, stop: int) -> None:
    for point in range(first, stop):
        _, _, found[point, 0], found[point, 1], found[point, 2] = _find(mesh, x[point], y[point])


@kernel
def _interpolate(
    mesh: tuple, x: Array, y: Array, rows: Array, values: Array, found: Array, first: int, stop: int
) -> None:
    plan = mesh[0]
    for point in rows[first:stop]:
        u, v, a, b, c = _find(mesh, x[point], y[point])
        wa, wb, wc = _side(plan, b, c, u, v), _side(plan, c, a, u, v), _side(plan, a, b, u, v)
        # On an edge it must not matter which triangle was found, so a vertex of no weight is
        # replaced: it may be the frame's, or have no value.
        other = a if wa else b if wb else c
        a, b, c = a if wa else other, b if wb else other, c if wc else other
        if max(a, b, c) >= len(values):
            found[point] = np.nan
            continue
        to_b, to_c = wb / (wa + wb + wc), wc / (wa + wb + wc)
        for column in range(values.shape[1]):
            start = values[a, column]
            rise = to_b * (values[b, column] - start) + to_c * (values[c, column] - start)
            found[point, column] = start + rise
