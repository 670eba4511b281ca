"""Fences and poles, against made-up ones and the plants that look like them."""

import numpy as np
import pytest

from pointcarlo.terrain import clutter
from pointcarlo.terrain.balls import labels_in_balls
from pointcarlo.terrain.surface import Surface
from tests.terrain.scenes import ORIGIN, pieces, plain, table_of
from tests.terrain.test_wires import TURN, crown

# The ground rises by a tenth along x.
SLOPE = np.array([[1, 0, 0.1], [0, 1, 0], [0, 0, 1]])
GROUND = Surface((plain(500, 100, 0.05) - [50, 30, 0]) @ SLOPE @ TURN + ORIGIN)


def solved(points, odds, parts=1):
    points, odds = points @ SLOPE @ TURN + ORIGIN, np.broadcast_to(odds, len(points))
    suspects = (clutter.suspects(points[r], odds[r]) for r in pieces(len(points), parts))
    balls, means = clutter.find_clutter(table_of(clutter.SUSPECT, suspects), GROUND)
    return labels_in_balls(balls, points) == 1, clutter.is_clutter(means, points, odds)


def strip(rng, per_metre, width, length=60):
    return rng.uniform([0, 0, 0.4], [length, width, 1.8], (int(per_metre * length), 3))


def shaft(rng, height, lean=0.0, per_metre=20):
    z = rng.uniform(0.4, height, int(per_metre * height))
    return np.c_[rng.normal(0, 0.06, (len(z), 2)) + np.outer(z, [lean, 0]), z]


@pytest.mark.parametrize("per_metre", [1.2, 5, 200])
def test_a_fence_is_found_at_any_density_and_across_tiles(per_metre):
    fence = strip(np.random.default_rng(0), per_metre, 0.15, length=400)
    assert solved(fence, -1.5)[0].mean() > 0.9


def test_a_fence_leaves_out_the_shrub_that_grows_against_it():
    rng = np.random.default_rng(0)
    fence, shrub = strip(rng, 5, 0.1), crown(rng, 300, [30, 1, 1.5], 1.2)
    is_fence, is_shrub = np.split(solved(np.r_[fence, shrub], -1.5)[0], [len(fence)])
    assert is_fence[abs(fence[:, 0] - 30) > 2].all()
    assert is_shrub.mean() < 0.02


@pytest.mark.parametrize("lean", [0, 0.07])
def test_a_pole_is_found_through_the_crown_beside_it(lean):
    rng = np.random.default_rng(0)
    pole, tree = shaft(rng, 11, lean), crown(rng, 3000, [0, 2, 6], 2.2)
    is_pole, is_tree = np.split(solved(np.r_[pole, tree], -1.5)[0], [len(pole)])
    assert is_pole.mean() > 0.97
    assert is_tree.mean() < 0.02


def scan_lines(rng):
    return np.concatenate([strip(rng, 4, 0.05) + np.array([0, 0.7 * y, 0]) for y in range(20)])


PLANTS = {
    "hedge": lambda rng: strip(rng, 15, 1.0),
    "sparse scrub": lambda rng: strip(rng, 20, 40),
    "dense scrub": lambda rng: strip(rng, 400, 40),
    "scan lines in a crop": scan_lines,
    "short stem": lambda rng: np.r_[shaft(rng, 3), crown(rng, 3000, [0, 0, 5], 2.5)],
}


@pytest.mark.parametrize("kind", PLANTS)
def test_doubtful_plants_are_neither_fences_nor_poles(kind):
    is_thin, is_clutter = solved(PLANTS[kind](np.random.default_rng(0)), -1.5)
    assert is_thin.mean() < 0.01
    assert not is_clutter.any()


def test_a_tall_stem_is_no_pole_if_the_network_is_sure_of_its_top():
    stem = shaft(np.random.default_rng(0), 9)
    assert not solved(stem, -0.44 * stem[:, 2])[0].any()


def test_the_result_is_the_same_however_the_points_are_cut():
    rng = np.random.default_rng(0)
    scrub = strip(rng, 30, 20, length=300) + np.array([0, 5, 0])
    points = np.r_[strip(rng, 20, 0.2, length=300), shaft(rng, 9) - [0, 9, 0], scrub]
    odds = rng.normal(-0.6, 1, len(points)).astype(np.float32)
    whole = solved(points, odds)
    assert all(0.1 < each.mean() < 0.9 for each in whole)
    np.testing.assert_array_equal(solved(points, odds, parts=3), whole)


def test_a_lone_echo_needs_more_than_even_odds_and_an_empty_survey_has_no_clutter():
    echoes = np.array([[10, 0, 1.0], [60, 0, 1.0]])
    assert solved(echoes, np.array([0.05, 1.0]))[1].tolist() == [False, True]
    tables = clutter.find_clutter(table_of(clutter.SUSPECT, []), GROUND)
    assert [len(table) for table in tables] == [0, 0]


@pytest.mark.parametrize(("odds", "is_fence"), [(-0.7, True), (-1.5, False)])
def test_a_blurred_fence_needs_higher_odds(odds, is_fence):
    found = solved(strip(np.random.default_rng(0), 6, 0.95), odds)[0]
    assert np.mean(found == is_fence) > 0.95
