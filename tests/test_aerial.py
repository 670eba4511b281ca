"""The shipped model, on shapes whose labels are beyond doubt."""

import numpy as np
import pytest
from pyproj import CRS

import pointcarlo as pc
from tests import village
from tests.terrain.scenes import plain, within

AERIAL = pc.load("aerial")


def bare(heights_at, side):
    """One point to the square metre."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-side / 2, side / 2, (2, side**2))
    return np.c_[x, y, heights_at(x, y) + rng.normal(0, 0.03, len(x))].round(3)


def labels(points, **options):
    return pc.predict(pc.io.Scan(points), model=AERIAL, **options).labels


def test_a_wide_roof_is_a_building_whatever_the_tiles_and_files(tmp_path):
    points = bare(lambda x, y: 8 * (np.maximum(abs(x), abs(y)) < 50), side=140)
    whole, is_roof = labels(points), points[:, 2] > 4
    assert np.mean(whole == np.where(is_roof, 6, 2)) > 0.99
    assert np.mean(labels(points, tile_size=75) == whole) > 0.999

    # The middle holds nothing but roof, and its edge is farther away than the near margin.
    is_middle = np.abs(points[:, :2]).max(axis=1) < 8
    for name, rows in {"middle": is_middle, "rest": ~is_middle}.items():
        pc.io.write(tmp_path / f"in/{name}.laz", pc.io.Scan(points[rows], crs=CRS("EPSG:2154")))
    pc.predict_files(tmp_path / "in", out=tmp_path / "out", model=AERIAL, shard=(1, 2))
    (written,) = (tmp_path / "out").glob("*.laz")
    expected = whole[is_middle if written.stem == "middle" else ~is_middle]
    assert np.mean(pc.io.read(written).fields["classification"] == expected) > 0.999


def test_a_quarry_is_ground_and_strays_are_noise():
    def pit(x, y):
        return sum(8 * np.clip((np.hypot(x, y) - foot) / 3, 0, 1) for foot in (15, 27, 39))

    points, rng = bare(pit, side=120), np.random.default_rng(1)
    strays = points[:70] + np.outer(
        np.r_[-rng.uniform(5, 40, 40), rng.uniform(40, 99, 30)], [0, 0, 1]
    )
    found = labels(np.r_[strays, points])
    assert np.mean(found[:70] == np.repeat([7, 18], [40, 30])) > 0.9
    assert np.mean(found[70:] == 2) > 0.95


def test_cars_fences_and_poles_are_class_1_and_smooth_hedges_and_shrubs_are_not():
    points, rng = plain(70, 50, 10), np.random.default_rng(1)
    x, y, z = points.T
    along, outward = (x - 10) % 7 - 3.5, np.hypot(x % 9 - 4.5, y - 38) / 1.7
    is_car = (np.abs(along) < 2.2) & within(points, (34.5, 8), (24.5, 0.9))
    is_fence, is_hedge = within(points, (35, 17), (25, 0.1)), within(points, (35, 26), (22, 0.9))
    is_shrub, leaves = outward < 1, rng.normal(0, 0.04, len(x))
    z += is_car * np.interp(along, [-2.2, -1.2, -0.5, 1.3, 2.2], [0.7, 0.95, 1.5, 1.45, 0.9])
    z += is_fence * rng.uniform(0.6, 2.4, len(x)).clip(0, 1.7)
    z += is_hedge * (1.8 + 0.1 * np.sin(x) - 0.3 * (y - 26) ** 2 + leaves)
    z += is_shrub * (1.7 * np.sqrt((1 - outward**2).clip(0)) + leaves)
    poles = np.c_[np.repeat([15, 35, 55], 20), np.full(60, 12), rng.uniform(0.5, 8, 60)]
    found = labels(np.r_[points, poles + rng.normal(0, 0.06, poles.shape)])
    assert np.mean(found[len(points) :] == 1) > 0.9
    for chosen, code in (is_car, 1), (is_fence, 1), (is_hedge, 5), (is_shrub, 5):
        assert np.mean(found[: len(points)][chosen] == code) > 0.9


def test_embeddings_change_no_label():
    scan = village.scan()
    result = pc.predict(scan, model=AERIAL, embeddings=True)
    assert result.embeddings.shape == (len(scan), 32)
    np.testing.assert_array_equal(result.labels, pc.predict(scan, model=AERIAL).labels)


def test_its_sets_mean_nothing_in_a_users_files(tmp_path):
    scan = village.scan(side=20)
    scan.fields["classification"][scan.fields["classification"] == 5] = 100
    scores = pc.evaluate(village.write(tmp_path / "a.laz", scan), model=AERIAL)
    assert (scores.either, scores.iou[100]) == ((), 0)


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_few_points_get_labels(count):
    assert set(labels(np.outer(np.arange(count), [1.0, 0, 0]))) <= {*AERIAL.classes, 18}
