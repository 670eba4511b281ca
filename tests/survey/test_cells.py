import numpy as np
import pytest

from pointcarlo.survey.cells import find_cells


@pytest.mark.parametrize("stray", [0, 1e9])
def test_cells_are_numpys(stray):
    rng = np.random.default_rng(0)
    points = np.r_[rng.uniform(-20, 20, (3000, 3)), [[stray, -stray, 0]]]
    places, of_point = np.unique(points[:, :2] // 2, axis=0, return_inverse=True)
    cells = find_cells(points, 2)
    np.testing.assert_array_equal(cells.places, places)
    np.testing.assert_array_equal(cells.of_point, of_point)
    lowest = [points[of_point == cell, 2].min() for cell in range(len(places))]
    np.testing.assert_array_equal(points[cells.lowest(points[:, 2]), 2], lowest)
    np.testing.assert_array_equal(cells.least(points[:, 2]), lowest)
    assert np.isinf(cells.least(np.where(of_point, 0, np.inf))).tolist() == [True] + [False] * (
        len(places) - 1
    )
