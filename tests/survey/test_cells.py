from collections import Counter

import numpy as np
import pytest

from pointcarlo.survey.cells import find_cells
from pointcarlo.survey.scene import NO_LABEL, count_groups


@pytest.mark.parametrize("stray", [0, 1e9])
def test_cells_are_numpys(stray):
    rng = np.random.default_rng(0)
    points = np.r_[rng.uniform(-20, 20, (3000, 3)), [[stray, -stray, 0]]]
    places, of_point = np.unique(points[:, :2] // 2, axis=0, return_inverse=True)
    cells = find_cells(points, 2)
    np.testing.assert_array_equal(cells.places, places)
    np.testing.assert_array_equal(cells.of_point, of_point)
    np.testing.assert_array_equal(cells.sums(points[:, 2]), np.bincount(of_point, points[:, 2]))
    lowest = [points[of_point == cell, 2].min() for cell in range(len(places))]
    np.testing.assert_array_equal(points[cells.lowest(points[:, 2]), 2], lowest)
    np.testing.assert_array_equal(cells.least(points[:, 2]), lowest)
    assert np.isinf(cells.least(np.where(of_point, 0, np.inf))).tolist() == [True] + [False] * (
        len(places) - 1
    )


@pytest.mark.parametrize("rare", [255, 256, -1, NO_LABEL])
def test_classes_are_counted_in_ascending_order(rare):
    labels = np.r_[np.random.default_rng(0).integers(9, size=1001), rare].astype(np.int32)
    assert [*count_groups(labels).items()] == sorted(Counter(labels.tolist()).items())
