import numpy as np
import pytest

from pointcarlo.data._tiles import cut_into_tiles

LATTICE = np.mgrid[0:41, 0:41, 0:1].reshape(3, -1).T.astype(float)


def within_box(points, others, margin=0):
    lower, upper = others[:, :2].min(axis=0) - margin, others[:, :2].max(axis=0) + margin
    return ((points[:, :2] >= lower) & (points[:, :2] <= upper)).all(axis=1)


@pytest.mark.parametrize("limit", [{"max_side": 10}, {"max_points": 300}])
def test_points_on_edges_are_in_one_tile_with_their_whole_margin(limit):
    tiles = list(cut_into_tiles(LATTICE, margin=3, **limit))
    owned = np.concatenate([rows[inner] for rows, inner in tiles])
    np.testing.assert_array_equal(np.sort(owned), np.arange(len(LATTICE)))
    for rows, inner in tiles:
        own = LATTICE[rows[inner]]
        np.testing.assert_array_equal(rows, np.flatnonzero(within_box(LATTICE, own, margin=3)))
        assert np.ptp(own, axis=0).max() <= limit.get("max_side", np.inf)
        assert len(rows) <= limit.get("max_points", np.inf)


def test_a_far_outlier_costs_one_tile():
    assert len(list(cut_into_tiles(np.vstack([LATTICE, [1e7, 0, 0]]), max_side=50))) == 2


def test_coincident_points_end_the_splitting():
    assert len(list(cut_into_tiles(np.ones((100, 3)), max_points=10))) == 1
