import numpy as np
import pytest
import torch

from pointcarlo.survey.tiles import cut_into_tiles

LATTICE = np.mgrid[0:41, 0:41, 0:1].reshape(3, -1).T.astype(float)


def tiles_of(points, **options):
    tiles = cut_into_tiles(torch.from_numpy(points), **options)
    return [(rows.numpy(), inner.numpy()) for rows, inner in tiles]


def within_box(points, others, margin=0):
    lower, upper = others[:, :2].min(axis=0) - margin, others[:, :2].max(axis=0) + margin
    return ((points[:, :2] >= lower) & (points[:, :2] <= upper)).all(axis=1)


@pytest.mark.parametrize("limit", [{"max_side": 10}, {"max_points": 300}])
def test_points_on_edges_are_in_one_tile_with_their_whole_margin(limit):
    tiles = tiles_of(LATTICE, margin=3, **limit)
    owned = np.concatenate([rows[inner] for rows, inner in tiles])
    np.testing.assert_array_equal(np.sort(owned), np.arange(len(LATTICE)))
    for rows, inner in tiles:
        own = LATTICE[rows[inner]]
        np.testing.assert_array_equal(rows, np.flatnonzero(within_box(LATTICE, own, margin=3)))
        assert np.ptp(own, axis=0).max() <= limit.get("max_side", np.inf)
        assert len(rows) <= limit.get("max_points", np.inf)


def test_a_far_outlier_costs_one_tile():
    assert len(tiles_of(np.vstack([LATTICE, [1e7, 0, 0]]), max_side=50)) == 2


def test_coincident_points_end_the_splitting():
    assert len(tiles_of(np.ones((100, 3)), max_points=10)) == 1


def test_neighbouring_floats_are_cut_apart():
    points = np.ones((2, 3))
    points[:, 0] = np.nextafter(1, 2), np.nextafter(np.nextafter(1, 2), 2)
    assert len(tiles_of(points, max_points=1)) == 2


def test_points_after_the_wanted_ones_are_only_margin():
    tiles = tiles_of(LATTICE, margin=3, max_side=10, wanted=410)
    assert sorted(np.concatenate([rows[inner] for rows, inner in tiles])) == list(range(410))
    assert max(rows.max() for rows, _ in tiles) == 13 * 41 - 1
