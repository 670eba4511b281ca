import numpy as np
import pytest

from pointcarlo.model_file.inputs import InputField
from pointcarlo.survey.reader import RETURNS
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment import houses
from pointcarlo.training.augment.context import AugmentContext
from pointcarlo.training.augment.sensors import rescan

GROUND, TREE, BUILDING = 2, 5, 6
BARE = AugmentContext((), 0.5, [InputField(name, 0, 1, 0) for name in RETURNS], (GROUND, BUILDING))
GARDENS = BARE._replace(codes=(GROUND, TREE, BUILDING))


def field(target, count=20_000):
    points = np.random.default_rng(0).uniform([-25, -25, 0], [25, 25, 0.1], (count, 3))
    return Scene(points.astype(np.float32), np.full((count, 2), 3.0), np.full(count, target))


@pytest.mark.parametrize("seed", range(4))
def test_roofs_take_the_places_of_ground_pulses(seed):
    built, before = houses.add(field(GROUND), BARE, np.random.default_rng(seed)), field(GROUND)
    pulses, walls = built.take(np.arange(20_000)), built.targets[20_000:]
    untouched = pulses.targets == GROUND
    np.testing.assert_array_equal(pulses.points[:, :2], before.points[:, :2])
    np.testing.assert_array_equal(pulses.points[untouched], before.points[untouched])
    assert (pulses.values[untouched] == 3).all()
    assert pulses.points[pulses.targets == BUILDING, 2].min() > 1.8
    assert (pulses.values[~untouched, 0] == 1).all()
    assert (walls == BUILDING).all()
    assert (built.values[:, 0] <= built.values[:, 1]).all()


def test_plants_stand_on_the_ground():
    crops = (houses.add(field(GROUND), GARDENS, np.random.default_rng(seed)) for seed in range(5))
    heights = np.concatenate([crop.points[crop.targets == TREE, 2] for crop in crops])
    assert 0.2 <= heights.min() < 1 < heights.max() < 19


def test_a_house_hides_what_is_below_its_roof():
    crop = field(GROUND)
    crop.targets[::4] = TREE
    built = houses.add(crop, BARE, np.random.default_rng(0))
    ground, trees, house = built.counts([GROUND, TREE, BUILDING])
    assert house > 1000
    assert 5000 - trees == pytest.approx((15_000 - ground) / 3, rel=0.2)


@pytest.mark.parametrize("crop", [field(TREE), field(BUILDING), field(GROUND, 3), field(GROUND, 0)])
def test_nothing_is_built_without_open_ground(crop):
    assert (BUILDING in crop.targets) == (
        BUILDING in houses.add(crop, BARE, np.random.default_rng(0)).targets
    )


def test_a_lowered_building_stays_above_the_ground():
    crop = field(GROUND)
    roof = crop.points[:, 0] > 10
    crop.targets[roof], crop.points[roof, 2] = BUILDING, 20
    lowered = houses.lower_real_ones(crop, BARE, np.random.default_rng(0))
    assert 3 < lowered.points[roof, 2].min() == lowered.points[:, 2].max() < 12
    np.testing.assert_array_equal(lowered.points[~roof], field(GROUND).points[~roof])


def test_another_sensor_only_loses_points_and_returns():
    sizes = set()
    for seed in range(40):
        crop = field(GROUND, 500)
        crop.targets[:], crop.values[::2, 0] = np.arange(500), 1
        seen = rescan(crop, BARE, np.random.default_rng(seed))
        np.testing.assert_array_equal(seen.points, field(GROUND, 500).points[seen.targets])
        assert (seen.values[:, 0] <= seen.values[:, 1]).all()
        sizes.add(len(seen.points))
    assert 500 in sizes
    assert 0 < min(sizes) < 250
