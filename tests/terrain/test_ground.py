"""The ground, after a network that makes the mistakes which real ones make."""

import numpy as np
import pytest

from pointcarlo.terrain.candidates import FOREIGN
from tests.terrain.scenes import ground_of, plain, within


def test_ground_in_a_crown_or_on_a_shed_is_dropped():
    points = plain(60, 60, 8)
    points[:, 2] += 0.2 * points[:, 0]
    is_shed = within(points, (15, 15), 3)
    is_crown = within(points, (40, 40), 6) & (np.arange(len(points)) % 3 > 0)
    heights = 3.0 * is_shed + 15 * is_crown
    points[:, 2] += heights
    verdict = ground_of(points, 2)[1]
    assert not verdict.is_ground[heights > 0].any()
    assert verdict.is_ground[heights == 0].mean() > 0.999
    np.testing.assert_allclose(verdict.height, heights, atol=0.2)


def test_low_echoes_that_were_called_ground_make_no_pits():
    points = plain(50, 50, 6)
    points[:20, 2] -= np.linspace(3, 30, 20)
    verdict = ground_of(points, 2)[1]
    np.testing.assert_array_equal(verdict.is_under, np.arange(len(points)) < 20)
    np.testing.assert_allclose(verdict.height, points[:, 2], atol=0.15)


@pytest.mark.parametrize("case", ["rim", "no rim", "cut by the edge"])
def test_a_wide_roof_is_no_ground(case):
    points = plain(380, 330, 0.4)
    is_roof, is_middle = (within(points, (190, 165), size) for size in [(150, 125), (70, 45)])
    points[is_roof, 2] += 12
    labels = np.where(is_roof & ~is_middle & (case != "no rim"), 6, 2)
    rows = points[:, 0] < (200 if case == "cut by the edge" else np.inf)
    verdict = ground_of(points[rows], labels[rows])[1]
    np.testing.assert_array_equal(verdict.is_ground, ~is_roof[rows])


def test_a_plateau_round_a_pit_stays_ground_though_its_rim_is_called_a_building():
    points = plain(200, 200, 0.6)
    is_pit, is_rim = within(points, (100, 100), 30), within(points, (100, 100), 38)
    points[is_pit, 2] -= 15
    assert ground_of(points, np.where(is_rim & ~is_pit, 6, 2))[1].is_ground.mean() > 0.995


def test_a_bench_that_the_ground_runs_onto_is_ground_and_a_house_is_not():
    points = plain(120, 80, 3)
    is_bench, is_house = within(points, (50, 40), (40, 10)), within(points, (105, 40), 6)
    points[is_bench, 2] += np.minimum((points[is_bench, 0] - 10) / 8, 5)
    points[is_house, 2] += 5
    labels = np.where(is_house | (is_bench & (points[:, 0] > 65)), 6, 2)
    is_ground = ground_of(points, labels, sureness=6)[1].is_ground
    assert is_ground[within(points, (76, 40), (12, 8))].mean() > 0.99
    assert not is_ground[is_house].any()


def test_cliffs_summits_and_the_ground_under_a_bridge_survive():
    points = plain(120, 80, 6)
    x, y, z = points.T
    z += 20 * np.clip((x - 90) / 4, 0, 1) + np.clip(12 - 0.9 * np.hypot(x - 25, y - 40), 0, None)
    is_deck = within(points, (60, 40), (4, 40)) & (np.arange(len(points)) % 4 > 0)
    z[is_deck] += 6
    is_ground = ground_of(points, np.where(is_deck, 17, 2))[1].is_ground
    assert not is_ground[is_deck].any()
    assert is_ground[~is_deck].mean() > 0.99
    assert is_ground[within(points, (92, 40), (2, 40))].mean() > 0.9
    assert is_ground[within(points, (25, 40), 2)].mean() > 0.85


def test_a_sparse_floor_that_was_called_noise_is_ground():
    floor, plants = plain(150, 150, 0.03), plain(150, 150, 0.3, seed=1)
    plants[:, 2] = np.random.default_rng(2).uniform(2, 20, len(plants))
    labels = np.r_[np.where(np.arange(len(floor)) % 3, 7, 2), np.full(len(plants), 5)]
    labels[len(floor) + np.flatnonzero(plants[:, 2] < 5)[:30]] = 2
    is_ground = ground_of(np.r_[floor, plants], labels, sureness=1.5)[1].is_ground
    assert is_ground[: len(floor)].mean() > 0.9
    assert is_ground[len(floor) :].sum() <= 2


def test_the_ground_climbs_a_wooded_ridge_whose_floor_the_network_doubts():
    points = plain(80, 60, 1)
    aside = np.abs(points[:, 0] - 40)
    points[:, 2] -= 0.7 * aside
    labels = np.where(aside < 5, 5, 2)
    verdict = ground_of(points, labels, sureness=2.2)[1]
    assert np.abs(verdict.height[aside < 2]).mean() < 0.3  # a chord would lie 3 m lower


@pytest.mark.parametrize(("sureness", "is_ground"), [(4, True), (9, False)])
def test_a_rampart_with_one_wall_is_ground_unless_the_network_is_sure(sureness, is_ground):
    points = plain(80, 60, 4)
    x, _, z = points.T
    is_rampart = (x > 36) & (x < 46) & (np.abs(points[:, 1] - 30) < 6)
    z += is_rampart * 0.55 * (x - 36) - 6 * (x > 46)
    verdict = ground_of(points, np.where(is_rampart, 6, 2), sureness=sureness)[1]
    assert np.mean(verdict.is_ground[is_rampart & (x > 38) & (x < 44)] == is_ground) > 0.8


def test_low_plants_leave_the_ground_and_a_users_own_class_keeps_its_points():
    points = plain(40, 40, 12)
    kind = np.arange(len(points)) % 10
    points[kind < 3, 2] += 0.4
    labels = np.select([kind == 3, kind == 4], [5, FOREIGN], 2)
    is_ground = ground_of(points, labels, sureness=1.5)[1].is_ground
    assert np.mean(is_ground == ((kind >= 3) & (kind != 4))) > 0.99


def test_a_files_own_ground_is_never_dropped():
    points = plain(40, 40, 4)
    points[within(points, (20, 20), 3), 2] += 5
    heights = ground_of(points, 2, sureness=np.inf)[1].height
    assert np.abs(heights[within(points, (20, 20), 1.5)]).max() < 0.2


def test_the_result_does_not_depend_on_how_the_points_are_cut():
    points, rng = plain(600, 30, 3), np.random.default_rng(3)  # it crosses a tile's edge
    labels = rng.choice([2, 5, 6, 7], len(points), p=[0.7, 0.2, 0.05, 0.05])
    points[:, 2] += np.sin(points[:, 0] / 9) + rng.exponential(1, len(points)) * (labels != 2)
    whole, cut = (ground_of(points, labels, parts=parts)[1] for parts in (1, 5))
    np.testing.assert_array_equal(cut.is_ground, whole.is_ground)
    np.testing.assert_allclose(cut.height, whole.height, atol=1e-4)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_few_points_and_no_ground(count):
    points = np.arange(count)[:, None] * [1.5, 0, 0]
    assert ground_of(points, 2)[1].is_ground.all()
    assert np.isnan(ground_of(points, 5)[1].height).all()
