import numpy as np
import pytest

from pointcarlo.data._houses import Houses
from pointcarlo.data._scenes import Scene

GROUND, TREE, BUILDING = range(3)
HOUSES = Houses(GROUND, BUILDING, [0])


def field(target, count=20_000):
    points = np.random.default_rng(0).uniform([-25, -25, 0], [25, 25, 0.1], (count, 3))
    return Scene(points.astype(np.float32), np.full((count, 1), 2.0), np.full(count, target))


@pytest.mark.parametrize("seed", range(3))
def test_roofs_take_the_places_of_ground_pulses(seed):
    built = HOUSES.add_to(field(GROUND), np.random.default_rng(seed))
    on_house = built.targets == BUILDING
    np.testing.assert_array_equal(built.points[:, :2], field(GROUND).points[:, :2])
    np.testing.assert_array_equal(built.points[~on_house], field(GROUND).points[~on_house])
    assert np.quantile(built.points[on_house, 2], 0.1) > 1.9
    np.testing.assert_array_equal(built.values[:, 0], np.where(on_house, 1, 2))


def test_a_house_hides_what_is_below_its_roof():
    crop = field(GROUND)
    crop.targets[::4] = TREE
    built = HOUSES.add_to(crop, np.random.default_rng(0))
    ground, trees, house = np.bincount(built.targets)
    assert ground + house == 15_000
    assert 5000 - trees == pytest.approx(house / 3, rel=0.2)


@pytest.mark.parametrize("crop", [field(TREE), field(BUILDING), field(GROUND, 5), field(GROUND, 0)])
def test_nothing_is_built_without_open_ground(crop):
    targets = crop.targets.copy()
    np.testing.assert_array_equal(HOUSES.add_to(crop, np.random.default_rng(0)).targets, targets)
