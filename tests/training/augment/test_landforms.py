"""The landforms and the defects, each on a wood with a level floor."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from pointcarlo.training.augment import augment
from pointcarlo.training.augment.defects import (
    canopy,
    clouds,
    narrow,
    noise,
    photogrammetry,
    returns,
    rough,
    strips,
)
from pointcarlo.training.augment.landforms import (
    bridges,
    cliffs,
    halls,
    level,
    mounds,
    quarries,
    rocks,
    surface,
    water,
)
from tests.training.augment.woods import (
    A_SET,
    BUILDING,
    CANOPY,
    CONTEXT,
    GROUND,
    SEEDS,
    above_ground,
    made,
    wood,
)


def test_the_ground_is_found_under_trees_and_across_gaps():
    crop = wood()
    x, y, z = crop.points.T
    z += 0.1 * x
    crop.targets[np.hypot(x, y) < 10] = A_SET
    errors = np.abs(surface.ground_heights(crop) - 0.1 * x)
    assert errors.mean() < 0.08
    assert errors.max() < 1.5


def test_halls_hide_all_below_them_and_may_be_over_100_m_wide():
    depths = []
    for crop in made(halls.add):
        heights, distances = above_ground(crop, BUILDING)
        assert np.quantile(heights, 0.3) > 2.9
        assert (crop.values[crop.targets == BUILDING] == 1).all()
        assert above_ground(crop, A_SET)[1].max() < 12
        depths.append(distances.max())
    assert max(depths) > 50


def test_cliffs_lift_trees_with_the_ground():
    crops = made(cliffs.add)
    assert max(np.ptp(crop.points[:, 2]) for crop in crops) > 30
    for crop in crops:
        assert np.median(above_ground(crop, A_SET)[0]) == pytest.approx(CANOPY, abs=0.01)
        assert crop.counts([A_SET]) == 3000


def test_mounds_stand_above_the_land_with_their_trees():
    for crop in made(mounds.add):
        ground = crop.points[crop.targets == GROUND, 2]
        assert 1.4 < np.ptp(ground) < 38
        assert np.median(above_ground(crop, A_SET)[0]) == pytest.approx(CANOPY, abs=0.01)


def test_a_closed_canopy_keeps_its_top_and_hides_the_ground():
    dense = wood()
    dense.points[:, :2] /= 10
    crops = [canopy.close(dense, CONTEXT, np.random.default_rng(seed)) for seed in SEEDS]
    assert all(crop.counts([A_SET]) == 3000 for crop in crops)
    assert np.median([crop.counts([GROUND]) for crop in crops]) < 0.2 * 9000


def test_a_quarry_is_bare_below_its_rim():
    pits = 0
    for crop in made(quarries.add):
        trees, ground = (crop.points[crop.targets == code, 2] for code in (A_SET, GROUND))
        if len(trees):
            assert np.ptp(trees) < 0.01
            pits += ground.min() < trees[0] - CANOPY - 2.9
        else:
            pits += np.ptp(ground) > 2.9
    assert pits > len(SEEDS) / 2


def test_a_deck_spans_a_valley():
    for crop in made(bridges.add):
        deck = crop.points[crop.targets == 17]
        around = KDTree(deck[:, :2]).query(crop.points[:, :2])[0] < 6
        assert crop.points[around & (crop.targets == GROUND), 2].min() < deck[:, 2].mean() - 1.5


def test_water_is_level_and_lower_than_its_banks():
    for crop in made(water.add):
        if len(heights := crop.points[crop.targets == 9, 2]):
            sides = crop.points[crop.targets == 9, :2] > crop.points[crop.targets == 9, :2].mean(0)
            assert all(abs(heights[side].mean() - heights.mean()) < 0.03 for side in sides.T)
            assert heights.std() < 0.3  # waves
            assert crop.points[crop.targets == GROUND, 2].mean() > heights.mean()


def test_levelling_keeps_heights_above_the_ground_or_clears_the_land():
    bare = 0
    for seed in SEEDS:
        crop = wood()
        crop.points[:, 2] += 0.2 * crop.points[:, 0]
        crop = level.flatten(crop, CONTEXT, np.random.default_rng(seed))
        if (crop.targets == GROUND).all():
            bare += 1
            assert len(crop.points) == 9000
        else:
            assert np.abs(crop.points[crop.targets == GROUND, 2]).max() < 0.25
            assert crop.points[crop.targets == A_SET, 2].mean() == pytest.approx(CANOPY, abs=0.05)
    assert 0 < bare < len(SEEDS)


def test_noise_lies_under_the_ground_or_well_over_the_trees():
    crops = made(noise.add)
    heights = np.concatenate([crop.points[crop.targets == 7, 2] for crop in crops])
    assert heights.min() < -10 < 20 < heights.max()
    assert not ((heights > -0.79) & (heights < 5.9)).any()
    for crop in crops:
        assert (crop.targets[12_000:] == 7).all()
        np.testing.assert_array_equal(crop.points[:12_000], wood().points)


def test_strips_move_some_points_together_and_rough_heights_move_each():
    for crop in made(strips.misalign):
        moved = np.abs(crop.points[:, 2] - wood().points[:, 2])
        assert 0.02 < np.mean(moved > 0) < 0.9
        assert moved.max() < 0.7
    for crop in made(rough.roughen):
        assert 0.019 < np.std(crop.points[:, 2] - wood().points[:, 2]) < 0.19


def test_rocks_move_the_ground_and_its_trees_but_no_building():
    reliefs = []
    for seed in SEEDS:
        crop = wood()
        crop.targets[2::4] = BUILDING
        crop.points[::4, :2] = crop.points[1::4, :2]
        z = rocks.add(crop, CONTEXT, np.random.default_rng(seed)).points[:, 2]
        np.testing.assert_allclose(z[::4] - z[1::4], CANOPY, atol=1e-5)
        assert not z[2::4].any()
        reliefs.append(np.ptp(z[1::4]))
    assert 0.03 < min(reliefs) < 1 < max(reliefs) < 10


@pytest.mark.parametrize("lake", [10, 1000])
def test_real_water_stays_level_or_is_not_learnt(lake):
    context = CONTEXT._replace(kinds=("terrain", "rocks", "cliffs", "mounds", "water"))
    for seed in SEEDS:
        crop = wood()
        crop.targets[1 : 4 * lake : 4], crop.values[1 : 4 * lake : 4] = 9, 5
        crop = augment(crop, context, np.random.default_rng(seed))
        real = crop.points[(crop.targets == 9) & (crop.values[:, 0] == 5)]
        assert len(real) == (lake if lake > 10 else 0)
        assert not real[:, 2].any()


def test_clouds_float_clear_of_the_trees():
    heights = np.concatenate([crop.points[crop.targets == 7, 2] for crop in made(clouds.add)])
    assert len(heights) > 1000
    assert 4 < heights.min() < 100 < heights.max()


def test_wrong_returns_change_nothing_else():
    crops = made(returns.spoil)
    assert any((crop.values[:, 0] < crop.values[:, 1]).all() for crop in crops)
    assert any((crop.values[:, 0] > crop.values[:, 1]).any() for crop in crops)
    for crop in crops:
        np.testing.assert_array_equal(crop.points, wood().points)


def test_a_narrow_crop_is_a_strip_or_a_plot():
    widths = [
        12**0.5 * np.linalg.eigvalsh(np.cov(c.points.T[:2]))[0] ** 0.5 for c in made(narrow.cut)
    ]
    assert min(widths) < 5
    assert np.median(widths) < 50


def test_photogrammetry_sees_nothing_under_a_crown():
    for seed in SEEDS:
        dense = wood()
        dense.points[:, :2] /= 15
        crop = photogrammetry.match(dense, CONTEXT, np.random.default_rng(seed))
        assert crop.counts([A_SET]) == 3000
        assert crop.counts([GROUND]) < 300
        assert len(np.unique(crop.values, axis=0)) == 1


@pytest.mark.parametrize("count", [0, 1, 50, 3000])
@pytest.mark.parametrize("code", [None, 0, A_SET])
def test_all_kinds_together_cope_with_any_crop(count, code):
    for seed in range(40):
        crop = wood(count)
        if code is not None:
            crop.targets[:] = code
        points, values, targets = augment(crop, CONTEXT, np.random.default_rng(seed))
        assert len(points) == len(values) == len(targets)
        assert (points.dtype, values.dtype, targets.dtype) == (np.float32, np.float32, np.int32)
        assert np.isfinite(points).all()
        assert (values >= 0).all()
