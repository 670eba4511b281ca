"""The shipped model, on shapes whose labels are beyond doubt."""

import numpy as np
import pytest
from pyproj import CRS

import pointcarlo as pc
from tests import village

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
