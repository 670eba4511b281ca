"""The controls of predict."""

import numpy as np
import pytest
from scipy.interpolate import LinearNDInterpolator

import pointcarlo as pc
from pointcarlo.pipeline.steps import tiled_network
from tests import village


def predict(source, **options):
    return pc.predict(source, model=village.model(), **options)


def over_triangles(points, labels):
    plan = points[:, :2] - points[0, :2]
    return points[:, 2] - LinearNDInterpolator(plan[labels == 2], points[labels == 2, 2])(plan)


def test_kept_noise_is_no_context_and_other_kept_classes_are():
    clean = village.scan()
    scan = village.subset(clean, np.r_[: len(clean), :300])
    scan.points[len(clean) :, 2] -= 15
    expected = predict(clean).labels
    for codes, is_context in {(7, 18, 65): False, (9,): True}.items():
        scan.fields["classification"][len(clean) :] = kept = np.resize(codes, 300)
        labels = predict(scan, keep=codes).labels
        assert np.array_equal(labels[: len(clean)], expected) != is_context
        np.testing.assert_array_equal(labels[len(clean) :], kept)
    assert set(predict(village.subset(scan, slice(-300, None)), keep=[9]).labels) == {9}
    scan.fields["classification"][:] = 7
    assert set(predict(scan, keep=[7]).labels) == {7}


def test_a_locked_class_is_the_files_alone():
    scan = village.scan()
    plain, truth = predict(scan), scan.fields["classification"]
    truth[(truth == 2) & (scan.points[:, 0] < 10)] = 0
    truth[np.flatnonzero(truth == 5)[:50]] = 2
    result = predict(scan, lock=[2])
    np.testing.assert_array_equal(result.labels == 2, truth == 2)
    same, second = (truth != 2) & (plain.labels != 2), (truth != 2) & (plain.labels == 2)
    np.testing.assert_array_equal(result.labels[same], plain.labels[same])
    assert set(result.labels[second]) == {1}
    assert not result.confidence[truth == 2].any()
    assert result.confidence[second].max() <= 0.5


@pytest.mark.parametrize("block_points", [10**6, 3000])
def test_heights_are_those_over_a_triangulation_of_the_results_ground(
    tmp_path, monkeypatch, block_points
):
    monkeypatch.setattr(tiled_network, "_TILE_POINTS", dict.fromkeys(["cpu", "cuda"], block_points))
    scan = village.scan(2, side=70)
    scan.points += [650_000, 6_860_000, 0]
    scan.points[:, 2] += 0.4 * (scan.points[:, 0] - 650_000)
    result = predict(
        village.write(tmp_path / "a.laz", scan), height="height", out=tmp_path / "b.laz"
    )
    written = pc.io.read(tmp_path / "b.laz")
    np.testing.assert_array_equal(written.fields["height"], result.height)
    errors = np.abs(result.height - over_triangles(written.points, result.labels))
    assert np.mean(errors[~np.isnan(errors)] < 0.15) > 0.98
    assert np.isfinite(result.height).all()


def test_real_heights(real_data):
    scan = pc.io.read(real_data / "lidar/train/s0770_77050_627755.laz")
    result = pc.predict(scan, height=True)
    errors = np.abs(result.height - over_triangles(scan.points, result.labels))
    assert np.mean(errors[~np.isnan(errors)] < 0.15) > 0.99  # SciPy has none outside the hull


def test_the_ground_comes_from_adjacent_files_and_is_carried_under_a_wide_roof(tmp_path):
    points = np.random.default_rng(0).uniform(0, [170, 30, 0], (5000, 3)).round(2)
    is_roof = np.abs(points[:, 0] - 85) < 50
    points[:, 2] = np.where(is_roof, 30, 0.1 * points[:, 0])
    scan = pc.io.Scan(points, {"classification": np.where(is_roof, 6, 2)})
    for name, rows in {
        "roof": is_roof,
        "west": points[:, 0] <= 35,
        "east": points[:, 0] >= 135,
    }.items():
        village.write(tmp_path / f"in/{name}.laz", village.subset(scan, rows))
    for separate in (False, True):
        out = tmp_path / str(separate)
        pc.predict_files(
            tmp_path / "in", out=out, model=village.model(), lock=[2], height="h", separate=separate
        )
        roof = pc.io.read(out / "roof.laz")
        if separate:
            assert np.isnan(roof.fields["h"]).all()
        else:
            inner = np.abs(roof.points[:, 1] - 15) < 12
            np.testing.assert_allclose(
                roof.fields["h"][inner], 30 - 0.1 * roof.points[inner, 0], atol=0.02
            )


def test_far_from_any_ground_there_is_no_height_and_withheld_points_have_one():
    points = np.array([[0, 0, 1], [3, 0, 1], [1, 0, -4], [50, 0, 9], [80, 0, 9], [np.nan, 0, 0]])
    fields = {"classification": np.array([2, 2, 2, 6, 6, 6]), "withheld": np.arange(6) == 2}
    result = predict(pc.io.Scan(points, fields), lock=[2], height=True)
    np.testing.assert_array_equal(result.height, [0, 0, -5, 8, np.nan, np.nan])
    assert result.labels[2] == -1


def test_vegetation_is_split_by_height_unless_it_is_kept():
    scan = village.scan()
    scan.fields["classification"][np.flatnonzero(scan.fields["classification"] == 5)[:40]] = 3
    plain, split = predict(scan, height=True), predict(scan, vegetation=(3, 6), keep=[3])
    expected = np.where(
        plain.labels == 5, 3 + (plain.height >= 3) + (plain.height >= 6), plain.labels
    )
    np.testing.assert_array_equal(
        split.labels, np.where(scan.fields["classification"] == 3, 3, expected)
    )
    assert {3, 4, 5} <= set(expected)
    assert split.height is None


def test_a_rerun_tells_the_controls_apart(tmp_path):
    source = village.write(
        tmp_path / "a.laz", village.subset(village.scan(), slice(None, None, 10))
    )

    def run(**options):
        (result,) = pc.predict_files(source, out=tmp_path / "out", model=village.model(), **options)
        return "skipped" if result.skipped else "refused" if result.error else "done"

    assert run() == "done"
    for options in ({"lock": [2]}, {"height": "h"}, {"vegetation": (1, 2)}, {"vegetation": (1, 3)}):
        assert [run(**options), run(**options, overwrite=True), run(**options)] == [
            "refused",
            "done",
            "skipped",
        ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lock": [2, 5, 64]}, "every class"),
        ({"vegetation": (2, 1)}, "two rising heights"),
        ({"vegetation": "0.5"}, "two rising heights"),
        ({"vegetation": (1, 2), "lock": [5]}, "none of them can be locked"),
        ({"height": "h"}, "field of the output file"),
        ({"height": "h", "confidence": "h", "out": "b.laz"}, "share a field"),
    ],
)
def test_a_control_that_cannot_be_served_is_refused(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause):
        predict(village.write(tmp_path / "a.laz"), **options)


def test_heights_need_a_ground(tmp_path):
    data = village.write(tmp_path / "a.laz")
    model = pc.train("segment", data, out=tmp_path / "run", merge={2: 11, 5: 12}, **village.QUICK)
    with pytest.raises(ValueError, match="height needs the ground"):
        pc.predict_files(data, out=tmp_path / "out", model=model, height="h")
    with pytest.raises(ValueError, match="no class 3, 4 or 5"):
        pc.predict(data, model=model, vegetation=(1, 2), lock=[2])
    assert np.isfinite(pc.predict(data, model=model, height=True, lock=[2]).height).all()
