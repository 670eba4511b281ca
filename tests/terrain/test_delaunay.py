"""The triangulation, against Qhull and against exact integer arithmetic."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial import Delaunay

from pointcarlo.terrain.delaunay import UNITS_PER_METRE, Mesh

ORIGIN = np.array([650_000.0, 6_860_000.0])


def rounded(points):
    return np.rint(points * UNITS_PER_METRE) / UNITS_PER_METRE


def shapes(points, triangles):
    return {frozenset(map(tuple, points[triangle])) for triangle in triangles}


def test_triangles_are_qhulls():
    corners = [[-10, -10], [-10, 110], [110, -10], [110, 110]]
    points = rounded(np.r_[np.random.default_rng(0).uniform(0, 100, (3000, 2)), corners])
    mesh, expected = Mesh(points + ORIGIN), Delaunay(points).simplices
    assert shapes(points, mesh.triangles()) == shapes(points, expected)
    edges = {pair for triangle in expected for pair in combinations(sorted(triangle), 2)}
    assert sorted(map(tuple, np.sort(mesh.edges()))) == sorted(edges)


@pytest.mark.parametrize("step", [1 / UNITS_PER_METRE, 1, 1000])
def test_ties_do_not_depend_on_the_order_or_on_far_points(step):
    """In a grid, every square's corners lie on a circle."""
    rng = np.random.default_rng(0)
    grid = step * np.argwhere(rng.random((15, 15)) < 0.8)
    shuffled = rng.permutation(np.r_[grid, grid[:40]])
    whole = shapes(grid, Mesh(grid).triangles())
    assert shapes(shuffled, Mesh(shuffled).triangles()) == whole
    part = grid[grid[:, 0] >= 3 * step]
    inner = {t for t in whole if all(6 * step <= c <= 11 * step for point in t for c in point)}
    assert len(inner) > 20
    assert inner <= shapes(part, Mesh(part).triangles())


def test_circles_are_empty_where_floats_cannot_tell():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 60)
    points = rounded(7000 * np.c_[np.cos(angles), np.sin(angles)])
    units = (points * UNITS_PER_METRE).astype(np.int64).astype(object)
    triangles = Mesh(points).triangles()
    assert len(triangles) == len(points) - 2
    for triangle in triangles:
        (ax, ay), (bx, by), (cx, cy) = ((units[vertex] - units).T for vertex in triangle)
        inside = (ax**2 + ay**2) * (bx * cy - by * cx) + (bx**2 + by**2) * (cx * ay - cy * ax)
        assert max(inside + (cx**2 + cy**2) * (ax * by - ay * bx)) == 0


@pytest.mark.parametrize("count", [0, 1, 2, 500])
def test_points_in_a_line_have_edges_and_no_triangles(count):
    mesh = Mesh(np.arange(count)[:, None] * [1.0, 2.0])
    assert len(mesh.triangles()) == 0
    assert len(mesh.edges()) == max(count - 1, 0)


def test_interpolation_is_linear_inside_and_nan_outside():
    rng = np.random.default_rng(0)
    points = rounded(np.r_[rng.uniform(0, 50, (500, 2)), [[0, 0], [0, 50], [50, 0], [50, 50]]])
    queries = np.r_[rounded(rng.uniform(-10, 60, (2000, 2))), points, [[1e12, -1e12]]]
    slopes = np.array([[2.0, 0.5], [-3.0, 0.0]])
    found = Mesh(points + ORIGIN).interpolate(points @ slopes, queries + ORIGIN)
    inside = ((queries >= 0) & (queries <= 50)).all(axis=1, keepdims=True)
    np.testing.assert_allclose(found, np.where(inside, queries @ slopes, np.nan), atol=1e-9)


def test_points_too_far_apart_are_refused():
    with pytest.raises(ValueError, match="within 16 km"):
        Mesh(np.array([[0.0, 0.0], [20_000.0, 0.0]]))
