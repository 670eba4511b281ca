"""Power lines, clutter and plants, each on a wood with a level floor."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from pointcarlo.training.augment.objects import clutter, cpu, plants, power_lines, roofs, wires
from pointcarlo.training.augment.objects.parts import Solids
from tests.training.augment.woods import A_SET, CONTEXT, GROUND, SEEDS, made, wood


def heights_of(crops, code):
    return np.concatenate([crop.points[crop.targets == code, 2] for crop in crops])


def dense(step, context=CONTEXT):
    """The wood at five points to the square metre."""
    for seed in SEEDS:
        crop = wood()
        crop.points[:, :2] /= 4
        yield step(crop, context, np.random.default_rng(seed))


def test_wires_hang_from_towers_and_poles_over_ground_that_stays():
    crops = [*dense(wires.add)]
    assert 2.5 < heights_of(crops, 14).min() < 10 < 20 < heights_of(crops, 14).max() < 61
    assert 20 < heights_of(crops, 15).max() < 61
    assert 6 < heights_of(crops, 1).max() < 16
    for crop in crops:
        assert crop.counts([GROUND, A_SET]).tolist() == [9000, 3000]
        assert not crop.points[crop.targets == GROUND, 2].any()


@pytest.mark.parametrize("design", [power_lines.pole, power_lines.tower])
def test_wires_meet_their_supports_and_sag_between_them(design):
    for seed in range(30):
        support = design(rng := np.random.default_rng(seed))
        members, pieces = power_lines.string(support, 0, 0.9 * support.span, np.zeros_like, rng)
        knots = pieces.reshape(-1, 3)
        held = knots[np.abs(knots[:, 0]) < 1e-6]
        on_support = wires.scatter(members, np.full(len(members), 10.0), rng)
        assert KDTree(on_support).query(held)[0].max() < 1
        assert 2 < knots[:, 2].min() < held[:, 2].min()


def test_echoes_lie_on_their_members_at_the_rate_asked_for():
    members = np.array([[(0, 0, 0), (100, 0, 0)], [(0, 1, 0), (0, 1, 50)], [(0, 2, 0), (9, 2, 0)]])
    x, y, z = wires.scatter(members, np.array([2.0, 10, 0]), np.random.default_rng(0)).T
    assert np.bincount(y.astype(int)) == pytest.approx([200, 500], abs=5)
    assert not (x * y).any()
    assert 0 <= x.min() <= x.max() <= 100
    assert 0 <= z.min() <= z.max() <= 50


def test_clutter_is_of_class_1_unless_the_user_has_classes_of_their_own():
    heights = heights_of(dense(clutter.add), 1)
    assert heights.min() > 0.05
    assert 0.8 < np.median(heights) < 2.5 < heights.max() < 18
    assert not len(heights_of(dense(clutter.add, CONTEXT._replace(codes=(1, 2, 64))), 1))


def test_clutter_leaves_the_ground_level_and_each_pulse_one_last_echo():
    crops = list(dense(clutter.add))
    assert not heights_of(crops, GROUND).any()
    assert len(heights_of(crops, 5)) > 500
    for crop in crops:
        number, total = crop.values.T
        assert (number <= total).all()
        assert 0.95 * 9000 < np.count_nonzero(number == total) <= 9000


def traced(parts, slant, footprint=0.0):
    """The pulses, echoes and fates of a scanner that resolves any two echoes."""
    rng, count = np.random.default_rng(0), 40_000
    places, hits = rng.uniform(-5, 5, (2, count)), np.empty((3, count))
    codes, fates = np.empty(count, np.int32), np.empty(count, np.uint8)
    sensor = cpu.Sensor(footprint, dead_zone=0.0, sensitivity=1.0, penetration=1.0)
    cpu.trace(parts.arrays()[0], places, np.array([[slant, 0.0]]), sensor, rng, hits, codes, fates)
    return places, hits, fates


def test_slanting_pulses_meet_a_blocks_lid_and_one_side_and_leave_a_shadow():
    (parts := Solids()).block(1, (0, 0, 0), np.pi / 2, 2, (3, 1))
    (x, y), hits, fates = traced(parts, 0.25)
    np.testing.assert_array_equal(fates == cpu.STOPS, (x > -1.5) & (x < 1) & (np.abs(y) < 3))
    x, _, z = hits[:, fates == cpu.STOPS]
    np.testing.assert_allclose(x[z < 2], 1)
    assert np.mean(z == 2) == pytest.approx(0.8, abs=0.02)


def test_a_pole_splits_the_pulses_that_graze_it():
    (parts := Solids()).tubes(1, np.array([[(0, 0, 0), (0, 0, 8.0)]]), 0.1, 0.1)
    _, hits, fates = traced(parts, 0.5, footprint=0.1)
    x, y, z = hits[:, fates == cpu.SPLITS]
    assert cpu.STOPS not in fates
    assert len(z) == pytest.approx(400 * 4 * 0.4, rel=0.15)
    assert np.hypot(x, y).max() < 0.2
    assert np.histogram(z, 4, (0, 8))[0].min() > 120


def test_a_dense_shrub_stops_pulses_at_its_surface():
    (parts := Solids()).tufts(5, np.array([[0, 0, 1.0]]), np.array([[2, 2, 2.0]]), 0.02)
    places, hits, fates = traced(parts, 0)
    assert np.mean(fates[np.hypot(*places) < 1.9] == cpu.STOPS) > 0.95
    assert np.linalg.norm(hits.T[fates == cpu.STOPS] - (0, 0, 1), axis=1) == pytest.approx(2, 0.2)


def test_scrub_leaves_bare_ground_between_its_thickets():
    crops = list(dense(plants.add_scrub))
    assert 0.2 <= heights_of(crops, 5).min() < 1 < heights_of(crops, 5).max() < 8
    assert not heights_of(crops, GROUND).any()
    assert 1500 < min(crop.counts([GROUND]) for crop in crops) < 7000


def test_undergrowth_is_learnt_only_where_it_is_clear_of_the_ground():
    crops = made(plants.add_undergrowth)
    assert 0.2 <= heights_of(crops, 5).min() < 1 < heights_of(crops, 5).max() < 7
    assert not heights_of(crops, GROUND).any()
    assert min(crop.counts([GROUND]) for crop in crops) < 2000
    assert not len(heights_of(dense(plants.add_undergrowth, CONTEXT._replace(codes=(2, 3, 5))), 5))


def test_a_forest_leaves_its_floor_few_echoes():
    crops = made(plants.add_forest)
    assert 0 < min(crop.counts([GROUND]) for crop in crops) < 0.01 * 12_000
    assert not heights_of(crops, GROUND).any()
    assert np.median(heights_of(crops, 5)) > 5
    assert all((crop.values[:, 0] <= crop.values[:, 1]).all() for crop in crops)


def test_roofs_grow_steeper_and_stay_plane():
    crop = wood()
    x, _, z = crop.points.T
    crop.targets[is_roof := crop.targets == A_SET] = 6
    z[is_roof] = 5 + 0.02 * x[is_roof]
    roofs.steepen(crop, CONTEXT, np.random.default_rng(0))
    slope, height = np.polyfit(x[is_roof], z[is_roof], 1)
    assert 0.024 <= slope <= 0.038
    np.testing.assert_allclose(z[is_roof], height + slope * x[is_roof], atol=1e-4)
    assert not z[~is_roof].any()
