"""The simulated scanner, against geometry that can be worked out by hand."""

import numpy as np
import pytest

from pointcarlo.training.augment.close_range import cpu, sensors
from pointcarlo.training.augment.objects.parts import Solids
from tests.training.augment.woods import BUILDING, GROUND, made

OVERHEAD = 0, 0, 1e6


def scanned(parts, eye):
    points, codes = np.empty((60_000, 3), np.float32), np.empty(60_000, np.int32)
    view = (50.0, 1.0, 50.0), np.array([eye], float), False
    count = cpu.scan(*parts.arrays(), *view, 50_000, np.random.default_rng(0), points, codes)
    return points[:count].T, codes[:count]


def lawn():
    parts = Solids()
    parts.ring(GROUND, 0, 20, 1)
    return parts


def test_a_block_shows_the_wall_that_faces_the_scanner_and_casts_a_shadow():
    (parts := lawn()).block(BUILDING, (10, 0, 0), np.pi / 2, 5, (4, 2))
    (x, y, z), codes = scanned(parts, (0, 0, 1.5))
    wall = codes == BUILDING
    np.testing.assert_allclose(x[wall], 8, atol=1e-4)
    assert (np.ptp(y[wall]), np.ptp(z[wall])) == pytest.approx((8, 5), abs=0.05)
    is_behind = (x > 8.5) & (np.abs(y) < 0.45 * x)
    assert not is_behind.any()
    assert np.sum((x < -8.5) & (np.abs(y) < -0.45 * x)) > 500


def test_a_hipped_roof_is_evenly_covered_from_above():
    (parts := Solids()).block(BUILDING, (0, 0, 3), 0, 2, (6, 4), (2, 0))
    (x, y, z), _ = scanned(parts, OVERHEAD)
    np.testing.assert_allclose(z, 3 + np.minimum(6 - abs(x), 4 - abs(y)) / 2, atol=1e-4)
    counts = np.histogram2d(x, y, (6, 4))[0]
    assert counts.min() > 0.9 * counts.mean()


def test_echoes_of_a_leaning_stem_lie_on_its_bark():
    (parts := Solids()).tubes(5, np.array([[(5, 0, 1), (5, 6, 9)]]), 0.3, 0.3)
    points = scanned(parts, (0, 0, 1.5))[0].T - (5, 0, 1)
    np.testing.assert_allclose(
        np.linalg.norm(np.cross(points, (0, 0.6, 0.8)), axis=1), 0.3, atol=1e-4
    )


def test_a_crown_lets_pulses_through_by_beers_law():
    (parts := lawn()).solid((0, 0, 20), (15, 15, 2.5), extinction=0.2)
    (x, y, _), _ = scanned(parts, OVERHEAD)
    assert np.sum(np.hypot(x, y) < 4) / (50_000 * 4**2 / 20**2) == pytest.approx(
        np.exp(-1), rel=0.1
    )


def test_scenes_have_every_class_on_level_ground():
    scenes = made(sensors.scan)
    assert {1, 2, 5, 6, 14} <= set(np.concatenate([scene.targets for scene in scenes]).tolist())
    for points, values, targets in scenes:
        assert 1000 < len(points) == len(values) < 33_000
        assert np.abs(points[targets == GROUND, 2]).max() < 0.3
