import numpy as np
import pytest

from pointcarlo.pipeline.steps.surroundings import cells_near


@pytest.mark.parametrize("count", [0, 1, 12])
@pytest.mark.parametrize("seed", range(4))
def test_near_cells_are_those_within_a_square_round_any_cell(seed, count):
    rng = np.random.default_rng(seed)
    places = np.unique(rng.integers(-20, 20, (900, 2)), axis=0)
    cells, rings = rng.integers(-25, 25, (count, 2)), rng.integers(9, size=count) / 2
    distances = np.abs(places[:, None] - cells).max(axis=2)
    for reach in (rings, 0, 1):
        expected = (distances <= np.ceil(reach)).any(axis=1)
        np.testing.assert_array_equal(cells_near(cells, places, reach), expected)
