"""What users stored in format 1 opens, and predicts the same. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pointcarlo as pc

STORED = Path(__file__).parent / "data_files" / "format1"
EXPECTED = dict(np.load(STORED / "expected.npz"))


def on_the_shape(task, **options):
    return pc.predict(STORED / "shape.ply", model=STORED / f"{task}.safetensors", **options)


def test_a_scene_model():
    result = pc.predict(STORED / "scan.laz", model=STORED / "segment.safetensors")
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
