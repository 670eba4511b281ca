"""What users stored opens, and predicts the same. Never regenerate these files.

Version 0.1.0 made those in format1, and version 0.2.0 those in format2.
"""

import json
import logging
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import pointcarlo as pc

STORED = Path(__file__).parent / "data_files" / "format1"
EXPECTED = dict(np.load(STORED / "expected.npz"))
SECOND = STORED.with_name("format2")


def on_the_shape(task, **options):
    return pc.predict(STORED / "shape.ply", model=STORED / f"{task}.safetensors", **options)


def test_a_scene_model():
    result = pc.predict(STORED / "scan.laz", model=STORED / "segment.safetensors", keep="none")
    np.testing.assert_array_equal(result.labels, EXPECTED["segment"])
    np.testing.assert_allclose(result.confidence, EXPECTED["confidence"], atol=1e-3)  # halves


def test_a_classifier():
    probabilities = on_the_shape("classify").probabilities
    assert [probabilities["ball"], probabilities["box"]] == pytest.approx(
        EXPECTED["classify"], abs=1e-5
    )


def test_a_model_of_parts():
    np.testing.assert_array_equal(on_the_shape("parts", category="box").labels, EXPECTED["parts"])


def test_a_model_of_normals():
    np.testing.assert_allclose(on_the_shape("normals").normals, EXPECTED["normals"], atol=1e-4)


def test_a_stopped_run_resumes(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    before = json.loads((run / "run.json").read_text())["history"]
    pc.train("segment", STORED / "scan.laz", out=run, resume=True, device="cpu")
    *kept, added = json.loads((run / "run.json").read_text())["history"]
    assert kept == before
    assert added["steps"] == 80


@pytest.mark.parametrize(
    ("name", "data", "classes"),
    [
        ("tuning", "partly.laz", {5: "vegetation", 64: ""}),
        ("own-codes", "own.laz", {1: "unclassified", 2: "ground", 6: "building"}),
    ],
)
def test_a_stopped_run_keeps_its_classes_also_after_a_second_stop(tmp_path, name, data, classes):
    """A new run would keep class 2, or give the classes no names."""
    run = shutil.copytree(STORED / name, tmp_path / name)
    shutil.copy(STORED / "segment.safetensors", tmp_path)
    with pytest.raises(ValueError, match="other data"):
        pc.train("segment", STORED / "scan.laz", out=run, resume=True, device="cpu")
    assert resumed(run, "segment", STORED / data).classes == classes
    with pytest.raises(ValueError, match="other data"):
        pc.train("segment", STORED / "scan.laz", out=run, resume=True, device="cpu")


def resumed(run, task, data):
    """Stops before the first new step, checks that nothing was lost, and then ends the run."""

    def stop(*arguments, **options):
        raise KeyboardInterrupt

    def stored():
        tensors = safetensors.torch.load((run / "checkpoint.safetensors").read_bytes())
        return tensors, json.loads((run / "run.json").read_text())["history"]

    with safetensors.safe_open(run / "checkpoint.safetensors", "pt") as file:
        history = json.loads(file.metadata()["state"])["position"]["history"]
    tensors = stored()[0]
    assert history
    assert any(name.endswith("exp_avg") for name in tensors)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("pointcarlo.training.loop.train_step", stop)
        pc.train(task, data, out=run, resume=True, device="cpu")
    torch.testing.assert_close(stored()[0], tensors, rtol=0, atol=0)
    assert stored()[1] == history
    pc.train(task, data, out=run, resume=True, device="cpu")
    assert stored()[1][: len(history)] == history
    assert not all(torch.equal(stored()[0][name], tensor) for name, tensor in tensors.items())
    return pc.load(run / "last.safetensors")


@pytest.mark.parametrize("task", ["segment", "regress", "classify"])
def test_a_stopped_run_of_format_2_resumes_on_its_data_wherever_that_is(tmp_path, task):
    run = shutil.copytree(SECOND / task, tmp_path / "run")
    if task == "classify":
        data = shutil.copytree(SECOND / "shapes", tmp_path / "moved")
    else:
        data = shutil.copy(STORED / "scan.laz", tmp_path / "moved.laz")
    resumed(run, task, data)
    record = json.loads((run / "run.json").read_text())
    assert record["pointcarlo_run_format"] == 3
    assert [entry["steps"] for entry in record["history"]] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("stored", "codes"), [(STORED, [2, 5]), (SECOND, [1, 2, 5, 6, 7, 17])], ids=["0.1", "0.2"]
)
def test_a_stopped_fine_tuning_of_an_earlier_aerial_resumes(tmp_path, stored, codes):
    """It has only its checkpoint. Each tensor there holds one value, to keep the archive small."""
    with tarfile.open(stored / "tuning-aerial.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert list(resumed(tmp_path / "run", "segment", STORED / "scan.laz").classes) == codes


def test_a_model_of_values():
    values = pc.predict(STORED / "survey/a.laz", model=SECOND / "regress").values
    np.testing.assert_allclose(values, np.load(SECOND / "expected.npz")["values"], atol=1e-3)


def labelled_survey(stored, folder, name="labelled"):
    survey = shutil.copytree(STORED / "survey", folder / "survey")
    out = shutil.copytree(stored / name, folder / "labelled")
    for name in ("a.laz", "b.laz"):  # git keeps no times
        written = json.loads((out / ".pointcarlo" / f"{name}.json").read_text())["output"][1]
        os.utime(out / name, ns=(written, written))
        os.utime(survey / name, ns=(10**18, 10**18))
    return survey, out


def test_finished_outputs_with_heights_are_skipped(tmp_path):
    survey, out = labelled_survey(SECOND, tmp_path)
    options = {"model": STORED / "segment.safetensors", "lock": [2], "height": "height"}
    assert [r.skipped for r in pc.predict_files(survey, out=out, **options)] == [True, True]


def test_finished_outputs_are_skipped_with_a_note_or_redone_on_request(tmp_path, caplog):
    caplog.set_level(logging.INFO, "pointcarlo")
    survey, out = labelled_survey(STORED, tmp_path)

    def skipped(**options):
        caplog.clear()
        options |= {"model": STORED / "segment.safetensors", "keep": [7], "confidence": "trust"}
        return [(r.skipped, r.error) for r in pc.predict_files(survey, out=out, **options)]

    assert skipped() == 2 * [(True, None)]
    assert f"0.1.0 labelled it, and this is version {pc.__version__}; --overwrite" in caplog.text
    assert skipped(overwrite=True) == 2 * [(False, None)]
    assert skipped(overwrite=True) == 2 * [(True, None)]
    assert caplog.text == ""
    new, old = (pc.io.read(folder / "a.laz").fields for folder in (out, STORED / "labelled"))
    np.testing.assert_array_equal(new["classification"], old["classification"])


@pytest.mark.parametrize("stored", [STORED, SECOND], ids=["0.1", "0.2"])
def test_outputs_of_an_earlier_aerial_are_skipped_until_overwritten(tmp_path, caplog, stored):
    caplog.set_level(logging.INFO, "pointcarlo")
    survey, out = labelled_survey(stored, tmp_path, "by-aerial")
    assert [r.skipped for r in pc.predict_files(survey, out=out)] == [True, True]
    assert f"labelled it, and this is version {pc.__version__}; --overwrite" in caplog.text
    assert "exists already" in pc.predict_files(survey, out=out, lock=[2])[0].error
    other = STORED / "segment.safetensors"
    assert "exists already" in pc.predict_files(survey, out=out, model=other)[0].error
    redone = [pc.predict_files(survey, out=out, overwrite=True)[0].skipped for _ in range(2)]
    assert redone == [False, True]


def test_a_pickled_model_and_its_results(tmp_path):
    model, scores, prediction, result, angles = pickle.loads((STORED / "model.pickle").read_bytes())
    model.save(tmp_path / "again.safetensors")
    assert pc.load(tmp_path / "again.safetensors").classes == model.classes
    np.testing.assert_array_equal(
        pc.predict(STORED / "scan.laz", model=model, keep="none").labels, EXPECTED["segment"]
    )
    assert (scores.mean_iou, scores.left_out) == (
        pc.evaluate(STORED / "scan.laz", model=model).mean_iou,
        {},
    )
    assert (len(prediction.labels), result.points, angles.mean_angle) == (5, 911, 1)
