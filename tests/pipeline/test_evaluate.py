import json

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.pipeline.steps import tiled_network
from pointcarlo.tasks.scores import ConfusionMatrix
from tests import figures, village


def test_iou_is_pooled_over_files_with_different_classes():
    matrix = ConfusionMatrix()
    matrix.add(np.array([2, 2, 2, 6]), np.array([2, 2, 6, 6]))
    matrix.add(np.array([2, 64, 64]), np.array([2, 64, 2]))
    scores = matrix.scores(str)
    assert scores.confusion.tolist() == [[3, 1, 0], [0, 1, 0], [1, 0, 1]]
    assert scores.iou == {2: 3 / 5, 6: 1 / 2, 64: 1 / 2}
    assert scores.mean_iou == pytest.approx(1.6 / 3)
    assert scores.accuracy == 5 / 7


def test_named_classes_are_scored_on_their_own_points_and_other_predictions_miss():
    matrix = ConfusionMatrix(only={2, 6})
    matrix.add(truth=np.array([2, 2, 6, 1, 1]), predicted=np.array([2, 1, 6, 6, 2]))
    assert matrix.scores(str).iou == {2: 1 / 2, 6: 1}


def test_files_are_scored_as_the_model_was_trained(tmp_path):
    truth, predicted = [], []
    for seed, recode in enumerate([3, 7, 9]):
        scan = village.scan(seed)
        codes = scan.fields["classification"]
        codes[codes == 5] = recode
        truth.append(codes)
        file = village.write(tmp_path / f"{seed}.laz", scan)
        predicted.append(pc.predict(file, model=village.model(), keep="none").labels)
    truth, predicted = np.concatenate(truth), np.concatenate(predicted)

    # The model merges 3 into 5, ignores 7, and has never met 9.
    scores = pc.evaluate(tmp_path, model=village.model())
    assert scores.counts == {
        code: np.sum(truth == old) for code, old in [(2, 2), (5, 3), (9, 9), (64, 64)]
    }
    is_true, is_said = (truth == 3)[truth != 7], (predicted == 5)[truth != 7]
    assert scores.iou[5] == np.sum(is_true & is_said) / np.sum(is_true | is_said)
    assert scores.iou[9] == 0

    further = pc.evaluate(tmp_path, model=village.model(), merge={9: 5, 64: 5}, ignore=[2])
    assert further.counts == {5: np.isin(truth, [3, 9, 64]).sum()}
    assert further.iou[5] > 0.95


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.int32])
def test_points_without_a_class_are_counted_apart_whatever_the_type_of_the_codes(dtype):
    matrix, codes = ConfusionMatrix(), np.array([2, 2, 255, 6], dtype)
    matrix.add(codes, codes, np.array([True, False, True, False]))
    scores = matrix.scores(str)
    assert scores.left_out == {-1: 2}
    assert scores.counts == {2: 1, 255: 1}


def test_a_file_of_several_blocks_gets_the_labels_of_predict(tmp_path, monkeypatch):
    scan = village.strip(12)
    scan.fields["classification"] = pc.predict(scan, model=village.model(), keep="none").labels
    monkeypatch.setattr(
        tiled_network, "_TILE_POINTS", dict.fromkeys(["cpu", "cuda"], 0.9 * len(scan))
    )
    monkeypatch.setattr(tiled_network, "_LARGE_GPU_BYTES", np.inf)
    texts = []
    file = village.write(tmp_path / "a.npz", scan)
    scores = pc.evaluate(file, model=village.model(), progress=lambda _, text: texts.append(text))
    assert scores.accuracy >= 0.999
    assert len(set(texts)) > 2
    assert texts[-1].endswith(f"{len(scan):,} of {len(scan):,} points")


@pytest.mark.parametrize(("classes", "cause"), [([3], "merged into 5"), ([17], "no point")])
def test_classes_that_cannot_be_scored(tmp_path, classes, cause):
    with pytest.raises(ValueError, match=cause):
        pc.evaluate(village.write(tmp_path / "a.laz"), model=village.model(), classes=classes)


def test_a_file_cut_in_two_scores_as_the_whole_does_unless_they_are_separate(tmp_path):
    scan = village.scan()
    roofs = scan.points[scan.fields["classification"] == 64, 0]
    for name, rows in {"a": (west := scan.points[:, 0] < roofs[0]), "b": ~west}.items():
        village.write(tmp_path / "cut" / f"{name}.laz", village.subset(scan, rows))
    whole = pc.evaluate(village.write(tmp_path / "whole.laz"), model=village.model()).confusion
    joined, apart = (
        pc.evaluate(tmp_path / "cut", model=village.model(), separate=s) for s in (False, True)
    )
    np.testing.assert_array_equal(joined.confusion, whole)
    assert not np.array_equal(apart.confusion, whole)


def test_points_that_are_left_out_are_counted_by_class(tmp_path):
    scan = village.scan()
    codes = scan.fields["classification"] = scan.fields["classification"].astype(float)
    codes[:30], codes[30:50], codes[50:55] = 7, 3, np.nan
    scores = pc.evaluate(village.write(tmp_path / "a.ply", scan), model=village.model(), ignore=[5])
    assert scores.left_out == {-1: 5, 3: 20, 5: np.sum(codes == 5), 7: 30}
    assert sum(scores.left_out.values()) + scores.confusion.sum() == len(scan)


@pytest.mark.parametrize("kind", ["scenes", "reference", "shapes"])
def test_the_command_goes_on_past_a_bad_file_and_the_function_raises(tmp_path, capsys, kind):
    data, options = tmp_path / "data", {"model": tmp_path / "model"}
    if kind == "shapes":
        figures.write_folder(data)
        figures.model("classify").save(options["model"])
        bad = data / "box/test/0-bad.ply"
    else:
        village.write(data / "b.laz")
        village.model().save(options["model"])
        bad, options = data / "a.laz", {"reference": data} if kind == "reference" else options
    expected = pc.evaluate(data, **options).accuracy
    bad.write_text("no points")
    with pytest.raises(pc.io.FileError, match=bad.name):
        pc.evaluate(data, **options)
    for flags in (["--json"], []):
        with pytest.raises(SystemExit, match=r"^1$"):
            main(["evaluate", str(data), *(f"--{k}={v}" for k, v in options.items()), *flags])
    printed = capsys.readouterr()
    result = json.loads(printed.out.splitlines()[0])
    assert (result["accuracy"], [each["input"] for each in result["failed"]]) == (
        expected,
        [str(bad)],
    )
    assert printed.out.splitlines()[1].startswith("class")
    assert printed.err.splitlines()[-1].startswith(f"error: {bad}")
