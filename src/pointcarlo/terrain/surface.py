"""The ground surface: a Delaunay triangulation of nodes, carried across gaps and past the edge.

It is built a tile at a time, as it is needed. Where a gap has no nodes, the points of a lattice
fill it. They take their heights from a triangulation of the gap's outline, which needs few nodes
and so can see far. With them every triangle is small, so a narrow margin makes a tile exact, and
the edge of a survey has none of the long slivers that a triangulation has along its hull.
"""

import threading
from collections import OrderedDict
from concurrent.futures import Future

import numpy as np

from pointcarlo.kernels.cpu import Array, kernel, run
from pointcarlo.survey.cells import find_cells, plan_of
from pointcarlo.terrain.delaunay import Mesh
from pointcarlo.terrain.table import Table

# All lengths are in metres.
_TILE, _LATTICE = 256.0, 8.0
# No empty circle is wider than three diagonals of the lattice.
_MARGIN = 40.0
WIDEST_GAP = 400.0
"""A gap is spanned if no circle wider than this fits in it."""
OVERHANG = 64.0
"""Past its edge, and into a wider gap, the surface goes on for about this far."""
_OVERHANG_RINGS = int(OVERHANG / _LATTICE) + 1
REACH = _MARGIN + WIDEST_GAP + (_OVERHANG_RINGS + 4) * _LATTICE
"""Nodes farther from a place than this have no bearing on its height."""
# Past the edge, the slope goes on for this far, and then the surface is level.
_SLOPING = 16.0
_KEPT_TILES = 36


def node_table(columns: int = 1) -> Table:
    """Returns an empty table for nodes whose "point" has x, y and this many values."""
    return Table([("point", "f8", 2 + columns)])


class Surface:
    """The surface through nodes [N, 3], in metres. Further columns are interpolated as z is.

    The nodes may also come in a `node_table`, which keeps memory bounded. The result does not
    depend on their order, nor on those beyond `REACH`. Threads may share a surface.
    """

    def __init__(self, nodes: Array | Table) -> None:
        if not isinstance(nodes, Table):
            if not np.isfinite(rows := np.ascontiguousarray(nodes, np.float64)).all():
                raise ValueError("the nodes of a surface must be finite")
            nodes = node_table(rows.shape[1] - 2)
            nodes.add(rows.view(nodes.dtype)[:, 0])
        self._nodes, self._width = nodes, nodes.dtype["point"].shape[0]
        self._corners = nodes.map(_at_cell_corners, 2 * _TILE, 0, Table(nodes.dtype))
        self._tiles: OrderedDict[tuple[int, ...], Future[tuple[Mesh, Array]]] = OrderedDict()
        self._lock = threading.Lock()

    def at(self, points: Array) -> Array:
        """Returns its float64 height under each of the points [N, 2 or more].

        The height is NaN where no node is in reach.
        """
        return self.sample(points)[:, 0]

    def sample(self, points: Array) -> Array:
        """Returns the height under each point, followed by the nodes' further columns."""
        found = np.empty((len(points), self._width - 2))
        x, y = plan_of(points)
        tiles = find_cells(points, _TILE)
        order, starts = tiles.members()

        def sample_tile(tile: int, _: int) -> None:
            mesh, values = self._tile(tiles.places[tile])
            mesh.interpolate_rows(values, x, y, order[starts[tile] : starts[tile + 1]], found)

        run(sample_tile, range(len(tiles.places) + 1))
        return found

    def _tile(self, place: Array) -> tuple[Mesh, Array]:
        key, mine = tuple(place.tolist()), Future[tuple[Mesh, Array]]()
        with self._lock:
            tile = self._tiles.setdefault(key, mine)
            self._tiles.move_to_end(key)
            if len(self._tiles) > _KEPT_TILES:
                self._tiles.popitem(last=False)
        if tile is mine:
            try:
                mine.set_result(self._build(place * _TILE - _MARGIN, (place + 1) * _TILE + _MARGIN))
            except BaseException as error:  # other threads may be waiting for this tile
                mine.set_exception(error)
        return tile.result()

    def _build(self, lower: Array, upper: Array) -> tuple[Mesh, Array]:
        nodes = self._nodes.within(lower, upper)["point"]
        nodes = np.concatenate([nodes, self._lattice(lower, upper)])
        mesh = Mesh(nodes)
        if mesh.has_duplicates:
            mesh = Mesh(nodes := nodes[nodes[:, 2].argsort()])
        return mesh, np.ascontiguousarray(nodes[:, 2:])

    def _lattice(self, lower: Array, upper: Array) -> Array:
        """Returns the lattice points in a box that have no node in the four cells around them."""
        rings = round((REACH - _MARGIN) / _LATTICE)
        first, stop = (lower / _LATTICE).astype(int) - rings, (upper / _LATTICE).astype(int) + rings
        nodes = self._corners.within(first * _LATTICE, stop * _LATTICE)["point"]
        table, outermost = _index(nodes, first, stop)
        empty = table < 0
        is_open = empty[1:, 1:] & empty[1:, :-1] & empty[:-1, 1:] & empty[:-1, :-1]
        # Those a little outside the box take part too: the surface may overhang from them.
        skipped = rings - _OVERHANG_RINGS - 2
        places = np.argwhere(is_open[skipped:-skipped, skipped:-skipped]) + skipped + 1
        lattice = np.full((len(places), self._width), np.nan)
        lattice[:, :2] = (places + first) * _LATTICE
        in_box = ((places >= rings) & (places <= stop - first - rings)).all(axis=1)
        if not in_box.any() or not len(nodes):
            return lattice[in_box]

        # A cell is on an outline if one of the eight around it is empty.
        beside = empty[2:] | empty[1:-1] | empty[:-2]
        on_outline = (beside[:, 2:] | beside[:, 1:-1] | beside[:, :-2]) & ~empty[1:-1, 1:-1]
        outline = nodes[np.unique(outermost[table[1:-1, 1:-1][on_outline]])]
        outline = outline[outline[:, 2].argsort()]
        mesh = Mesh(outline)
        triangles = mesh.locate(lattice)
        spanned = triangles.max(axis=1) < len(outline)
        spanned[spanned] = _diameters(outline[triangles[spanned], :2]) <= WIDEST_GAP
        lattice[spanned, 2:] = mesh.interpolate(outline[:, 2:], lattice[spanned])
        if (is_left := in_box & ~spanned).any():
            nodes = np.concatenate([nodes, lattice[spanned]])
            _extrapolate(nodes, *_index(nodes, first, stop), places, is_left, lattice)
        return lattice[in_box]


def _index(nodes: Array, first: Array, stop: Array) -> tuple[Array, Array]:
    """Returns a grid of the cells' numbers, or -1 where empty, and their outermost nodes."""
    cells, table = find_cells(nodes, _LATTICE), np.full(stop - first, -1)
    table[*(cells.places - first).T] = np.arange(len(cells.places))
    return table, _outermost(nodes, cells.of_point, len(cells.places))


def _at_cell_corners(records: Array) -> Array:
    """Returns the few nodes that outlines are made of."""
    cells = find_cells(records["point"], _LATTICE)
    is_kept = np.zeros(len(records), bool)
    is_kept[_outermost(records["point"], cells.of_point, len(cells.places))] = True
    return records.compress(is_kept)


def _diameters(triangles: Array) -> Array:
    """Returns the diameters of the circles through the corners of triangles [T, 3, 2]."""
    sides = triangles - np.roll(triangles, 1, axis=1)
    doubled_areas = np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0])
    return np.linalg.norm(sides, axis=2).prod(axis=1) / np.maximum(doubled_areas, 1e-12)


@kernel
def _outermost(nodes: Array, cells: Array, count: int) -> Array:
    """Returns the four nodes of each cell that lie farthest towards its four corners."""
    best, farthest = np.zeros((count, 4), np.int64), np.empty((count, 4))
    farthest[:] = -np.inf
    for node in range(len(nodes)):
        x, y, cell = nodes[node, 0], nodes[node, 1], cells[node]
        for corner, along in enumerate((x + y, x - y, y - x, -x - y)):
            other = best[cell, corner]
            if along > farthest[cell, corner] or (
                along == farthest[cell, corner]
                and (x, nodes[node, 2]) < (nodes[other, 0], nodes[other, 2])
            ):
                best[cell, corner], farthest[cell, corner] = node, along
    return best


@kernel
def _extrapolate(
    nodes: Array, table: Array, outermost: Array, places: Array, chosen: Array, lattice: Array
) -> None:
    """Gives the chosen lattice points the nearest node's height, and its slope."""
    rings = _OVERHANG_RINGS
    for point in range(len(lattice)):
        if not chosen[point]:
            continue
        x, y = lattice[point, 0], lattice[point, 1]
        least, nearest, at_column, at_row = (OVERHANG + _LATTICE) ** 2, -1, 0, 0
        for column in range(places[point, 0] - rings, places[point, 0] + rings):
            for row in range(places[point, 1] - rings, places[point, 1] + rings):
                for corner in range(4 if table[column, row] >= 0 else 0):
                    node = outermost[table[column, row], corner]
                    squared = (nodes[node, 0] - x) ** 2 + (nodes[node, 1] - y) ** 2
                    if squared < least:
                        least, nearest, at_column, at_row = squared, node, column, row
        if nearest < 0:
            continue
        # A plane through the nearest node. The damping keeps it level across a line of nodes.
        xx = yy = 1.0
        xy = xz = yz = 0.0
        for column in range(at_column - 1, at_column + 2):
            for row in range(at_row - 1, at_row + 2):
                for corner in range(4 if table[column, row] >= 0 else 0):
                    node = outermost[table[column, row], corner]
                    u, v = nodes[node, 0] - nodes[nearest, 0], nodes[node, 1] - nodes[nearest, 1]
                    weight = 1 / (1 + (u * u + v * v) / _LATTICE**2) ** 2
                    rise = weight * (nodes[node, 2] - nodes[nearest, 2])
                    xx, xy, yy = xx + weight * u * u, xy + weight * u * v, yy + weight * v * v
                    xz, yz = xz + u * rise, yz + v * rise
        xx, yy = xx + 0.02 * yy, yy + 0.02 * xx
        u, v = x - nodes[nearest, 0], y - nodes[nearest, 1]
        rise = (u * (xz * yy - yz * xy) + v * (yz * xx - xz * xy)) / (xx * yy - xy * xy)
        for column in range(2, nodes.shape[1]):
            lattice[point, column] = nodes[nearest, column]
        lattice[point, 2] += rise * min(1.0, _SLOPING / np.sqrt(least))
