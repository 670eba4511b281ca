"""The steps after the network, with the shipped model, on scenes whose truth is beyond doubt."""

import numpy as np
import pytest
from pyproj import CRS

import pointcarlo as pc
from pointcarlo.pipeline.steps.returns import make_sense
from tests.terrain.scenes import ORIGIN, plain, within
from tests.terrain.test_wires import catenaries

AERIAL = pc.load("aerial")


def predict(points, fields=None, **options):
    return pc.predict(
        pc.io.Scan(points + ORIGIN, fields or {}, CRS(25832)), model=AERIAL, **options
    )


def hamlet(density=4):
    """A gentle slope with a house and a tree, and which points are its ground."""
    points, rng = plain(60, 60, density), np.random.default_rng(1)
    x, y, z = points.T
    is_house = within(points, (30, 30), (8, 6))
    is_tree = (np.hypot(x - 10, y - 12) < 5) & (rng.random(len(x)) < 0.7)
    z += 0.02 * x + is_house * (8 - np.abs(y - 30) / 2) + is_tree * rng.uniform(4, 12, len(x))
    return points, ~is_house & ~is_tree


def test_the_floor_of_a_closed_forest_is_ground_and_its_understorey_no_noise():
    floor, plants, rng = plain(110, 110, 0.03), plain(110, 110, 1.5, 1), np.random.default_rng(2)
    crowns = 20 + 3 * np.sin(plants[:, 0] / 3) - rng.exponential(2, len(plants)).clip(0, 12)
    plants[:, 2] = np.where(rng.random(len(plants)) < 0.2, rng.uniform(2, 14, len(plants)), crowns)
    points = np.r_[floor, plants]
    result = predict(points, height=True)
    assert np.mean(result.labels[: len(floor)] == 2) > 0.9
    assert np.mean(result.labels[len(floor) :] == 5) > 0.99
    assert np.mean(np.abs(result.height - points[:, 2]) < 1) > 0.95


def test_a_cloud_is_high_noise_and_a_changed_label_has_a_low_confidence():
    points, is_ground = hamlet()
    cloud = np.random.default_rng(0).normal([30, 30, 150], [9, 9, 4], (2500, 3))
    result = predict(np.r_[points, cloud], height=True)
    assert set(result.labels[len(points) :]) == {18}
    assert np.abs(result.height[: len(points)][is_ground]).max() < 0.3
    assert result.confidence[: len(points)][is_ground].mean() > 0.8


def test_a_narrow_strip_of_bare_ground_is_ground():
    points = plain(200, 1, 10)
    points[:, 2] += 0.03 * points[:, 0]
    assert np.mean(predict(points).labels == 2) > 0.9


def test_return_numbers_that_make_no_sense_are_not_used():
    points = hamlet()[0]
    ones = np.ones(len(points), np.uint8)
    labels = predict(points, {"return_number": ones, "number_of_returns": 2 * ones}).labels
    np.testing.assert_array_equal(labels, predict(points).labels)


@pytest.mark.parametrize(
    ("echoes", "expected"),
    [
        ([(1, 1)], True),
        ([(0, 0)], True),
        ([(1, 1), (1, 2), (2, 2), (1, 3), (2, 3), (3, 3)], True),
        ([(1, 1), (2, 2), (3, 3)], False),
        ([(1, 1), (2, 1), (2, 2)], False),
        ([(2, 3)], False),
    ],
)
def test_which_return_numbers_make_sense(echoes, expected):
    assert make_sense(*np.transpose(echoes)) == expected


def test_the_rest_of_a_locked_ground_is_unclassified():
    points, is_ground = hamlet()
    given = np.where(is_ground & (np.arange(len(points)) % 5 == 0), 2, 1).astype(np.uint8)
    labels = predict(points, {"classification": given}, lock=[2]).labels
    np.testing.assert_array_equal(labels == 2, given == 2)
    assert np.mean(labels[is_ground & (given == 1)] == 1) > 0.98


def test_a_lake_and_a_line_over_it_leave_no_seam_between_files(tmp_path):
    points, rng = plain(240, 90, 2), np.random.default_rng(0)
    inland = np.abs(points[:, 0] - 120) - 90
    points[:, 2] += 4 * np.clip(inland / 10, 0, 1)
    is_kept = (inland > 0) | (rng.random(len(points)) < 0.3)
    line = catenaries(rng, 500, 80, 16, [40, 44])
    truth = np.r_[np.where(inland < 0, 9, 2)[is_kept], np.full(len(line), 14)]
    points = np.r_[points[is_kept], line].round(2)
    whole = predict(points, height=True)
    for code in (2, 9, 14):
        assert np.mean(whole.labels[truth == code] == code) > 0.9
    assert np.abs(whole.height[truth == 9]).max() < 0.3

    # The middle file sees no shore, even in the strips that are labelled with it.
    files = np.digitize(points[:, 0], [101.3, 138.6])
    for file in range(3):
        scan = pc.io.Scan(points[files == file] + ORIGIN, crs=CRS(25832))
        pc.io.write(tmp_path / f"in/{file}.laz", scan)
    pc.predict_files(tmp_path / "in", out=tmp_path / "out", model=AERIAL, height="h")
    written = [pc.io.read(tmp_path / f"out/{file}.laz").fields for file in range(3)]
    labels, heights = (
        np.concatenate([f[name] for f in written]) for name in ("classification", "h")
    )
    order = files.argsort(kind="stable")
    assert np.mean(labels == whole.labels[order]) > 0.999
    np.testing.assert_allclose(heights, whole.height[order], atol=0.02)


def test_kept_points_and_locked_classes_are_respected():
    points = np.r_[plain(120, 40, 2), catenaries(np.random.default_rng(0), 300, 40, 9, [20])]
    points[:2, 2] += 150
    given = np.ones(len(points), np.uint8)
    given[0], given[-20:] = 7, 13
    labels = predict(points, {"classification": given}, keep=[7, 13], lock=[14, 18]).labels
    assert labels[:2].tolist() == [7, 7]
    assert set(labels[-20:]) == {13}
    assert np.mean(labels[-300:-20] == 1) > 0.95
