"""Water, against lakes and against the fields that look like them."""

import numpy as np
import pytest

from pointcarlo.terrain import water
from tests.terrain.scenes import ORIGIN, pieces, plain, table_of


def basin(share_of_echoes, bed=lambda x, y: 0 * x, bank=3.0):
    """The points, and how far inland each lies."""
    points = plain(200, 200, 3)
    inland = np.hypot(*(points[:, :2] - 100).T) - 70
    points[:, 2] += bank * np.clip(inland / 10, 0, 1) + bed(*points[:, :2].T) * (inland < 0)
    is_kept = (inland > 0) | (np.random.default_rng(1).random(len(points)) < share_of_echoes)
    return points[is_kept] + ORIGIN, inland[is_kept]


def found(points, labels=2, parts=1):
    labels = np.broadcast_to(labels, len(points))
    sums = (water.summarize(points[rows], labels[rows]) for rows in pieces(len(points), parts))
    return water.in_water(water.find_water(table_of(water.SUMS, sums)), points, labels == 9)


def test_a_lake_is_found_however_the_points_are_cut():
    points, inland = basin(0.3)
    is_water = found(points)
    assert is_water[inland < 0].mean() > 0.85
    assert is_water[inland > 0].mean() < 0.001
    np.testing.assert_array_equal(found(points, parts=4), is_water)


def test_a_hollow_that_loses_no_echoes_is_a_lake_only_if_the_network_calls_most_of_it_water():
    points, inland = basin(1)
    most, some = (np.where((inland < 0) & (points[:, 0] < ORIGIN[0] + x), 9, 2) for x in (120, 80))
    assert found(points, most)[inland < 0].mean() > 0.85
    assert not found(points, some).any()


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(lambda: basin(1), id="a playing field in a hollow"),
        pytest.param(lambda: basin(0.3, bank=-3), id="a dark terrace"),
        pytest.param(lambda: basin(0.3, bank=0), id="a plain"),
        pytest.param(
            lambda: basin(0.5, lambda x, y: 0.15 * np.sin(x / 15) * np.sin(y / 20)),
            id="a field between overlapping flight lines",
        ),
    ],
)
def test_level_land_is_no_water(scene):
    assert not found(scene()[0]).any()


def test_a_far_shore_needs_no_labels():
    points, inland = basin(0.3)
    is_near = inland < -40
    near = water.summarize(points[is_near], np.full(is_near.sum(), 2))
    bands = water.find_water(table_of(water.SUMS, [near, water.unlabelled(points[~is_near])]))
    assert water.in_water(bands, points[is_near], False).mean() > 0.99
