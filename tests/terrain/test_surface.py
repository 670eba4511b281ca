"""The ground surface, against known terrain and SciPy's triangulation."""

import numpy as np
import pytest
from scipy.interpolate import LinearNDInterpolator

from pointcarlo.survey.cells import in_box
from pointcarlo.terrain.nodes import cell_sums, mean_nodes
from pointcarlo.terrain.surface import OVERHANG, REACH, Surface

ORIGIN = np.array([650_000.0, 6_860_000.0, 100.0])


def hills(plan):
    return np.c_[plan, 5 * np.sin(plan[:, 0] / 40) + 3 * np.cos(plan[:, 1] / 25)]


def test_nodes_do_not_depend_on_how_the_points_are_cut():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 20, (5000, 3)) + ORIGIN
    nodes = mean_nodes([cell_sums(points, 1)], 1)
    parts = [cell_sums(part, 1) for part in np.split(rng.permutation(points), [0, 700, 3000])]
    np.testing.assert_array_equal(mean_nodes(parts, 1), nodes)
    first = points[in_box(points, ORIGIN, ORIGIN + 1)]
    np.testing.assert_allclose(nodes[0], first.mean(axis=0), atol=1e-3, rtol=0)


def test_a_town_is_the_triangulation_of_its_ground():
    rng = np.random.default_rng(0)
    ground = hills(rng.uniform(0, 200, (30_000, 2)))
    for corner, size in [((20, 20), (12, 9)), ((60, 30), (30, 50)), ((100, 110), (80, 60))]:
        ground = ground[~in_box(ground, np.array(corner), np.add(corner, size))]
    places = rng.uniform(2, 198, (5000, 2))
    expected = LinearNDInterpolator(ground[:, :2], ground[:, 2])(places)
    found = Surface(mean_nodes([cell_sums(ground + ORIGIN, 1)], 1)).at(places + ORIGIN[:2])
    assert np.mean(np.abs(found - ORIGIN[2] - expected) < 0.15) > 0.95


def test_it_is_right_up_to_the_edge_of_a_valley():
    """Along its hull, a plain triangulation has slivers that span the valley."""
    plan = np.random.default_rng(0).uniform(0, 100, (30_000, 2))
    points = np.c_[plan, 0.008 * (plan[:, 0] - 50) ** 2 + 3 * np.sin(plan[:, 1] / 10)]
    assert np.abs(Surface(points[::2]).at(points) - points[:, 2]).max() < 0.25


def test_it_spans_a_very_large_roof_and_ends_past_the_overhang():
    plan = np.random.default_rng(0).uniform(0, 400, (40_000, 2))
    plane = np.c_[plan, plan @ [0.02, -0.01]]
    surface = Surface(plane[~in_box(plane, np.array([30, 30]), np.array([370, 370]))])
    np.testing.assert_allclose(surface.at(plane), plane[:, 2], atol=0.01)
    beyond = surface.at(np.array([[-OVERHANG + 8, 200], [-OVERHANG - 16, 200], [1e9, 1e9]]))
    np.testing.assert_array_equal(np.isnan(beyond), [False, True, True])


def test_only_the_nodes_in_reach_matter_and_tiles_leave_no_seam():
    rng = np.random.default_rng(0)
    nodes = hills(rng.uniform(0, [1600, 300], (20_000, 2)))
    for corner in rng.uniform(-50, [1600, 300], (25, 2)):
        nodes = nodes[~in_box(nodes, corner, corner + rng.uniform(10, 150, 2))]
    places = rng.uniform([700, -80], [900, 380], (5000, 2))
    whole, near = Surface(nodes), rng.permutation(nodes[abs(nodes[:, 0] - 800) < 100 + REACH])
    np.testing.assert_allclose(Surface(near).at(places), whole.at(places), atol=1e-9)
    # A shift by whole cells of the lattice moves the tiles' edges, and nothing else.
    moved = Surface(nodes + np.array([104, 56, 0])).at(places + np.array([104, 56]))
    np.testing.assert_allclose(moved, whole.at(places), atol=1e-6)


def test_no_nodes_one_node_and_a_line_of_nodes():
    places = np.array([[3.0, 0.5], [20.0, -0.5]])
    assert np.isnan(Surface(np.empty((0, 3))).at(places)).all()
    assert Surface(np.ones((1, 3))).at(places[:0]).shape == (0,)
    np.testing.assert_allclose(Surface(np.array([[1.0, 1, 7], [1, 1, 5]])).at(places), 5, atol=0.5)
    line = np.arange(50.0)[:, None] * [1, 0, 0.5]
    np.testing.assert_allclose(Surface(line).at(places), [1.5, 10], atol=0.02)
    with pytest.raises(ValueError, match="finite"):
        Surface(np.full((1, 3), np.nan))
