import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pointcarlo.terrain.nearby import is_within, nearest, pairs_within


def cloud(count, seed):
    """Whole metres on both sides of zero, so that there are ties and points on the cells' edges."""
    return np.random.default_rng(seed).integers(-12, 12, (count, 3)) * [1.0, 1, 0.5]


@pytest.mark.parametrize("reach", [1, 2.1, 50])
def test_searches_agree_with_all_the_distances(reach):
    points, others = cloud(500, 0), cloud(300, 1)
    between = cdist(points, others)
    is_near = between.min(axis=1) <= reach
    rows, distances = nearest(points, others, reach)
    np.testing.assert_array_equal(distances, np.where(is_near, between.min(axis=1), np.inf))
    np.testing.assert_array_equal(rows[is_near], between.argmin(axis=1)[is_near])
    np.testing.assert_array_equal(is_within(points, others, reach), is_near)
    pairs = np.argwhere(np.triu(cdist(others, others) <= reach, 1))
    assert sorted(map(sorted, pairs_within(others, reach).tolist())) == pairs.tolist()


def test_nothing_is_near_no_points():
    assert not is_within(cloud(5, 0), cloud(0, 0), 9).any()
    assert len(is_within(cloud(0, 0), cloud(5, 0), 9)) == len(pairs_within(cloud(0, 0), 9)) == 0
