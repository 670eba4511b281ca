import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import pointcarlo as pc
from tests import village


@pytest.fixture
def saved(tmp_path):
    village.model().save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def metadata_of(path):
    with safetensors.safe_open(path, framework="pt") as file:
        return file.metadata()


def test_aerial_is_built_in_whatever_else_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    village.model().save("aerial")
    assert list(pc.load("aerial").classes) == [1, 2, 5, 6, 7, 9, 14, 15, 17]
    assert 64 in pc.load("./aerial").classes
    assert 64 in pc.load(Path("aerial")).classes


def test_a_saved_model_predicts_the_same(saved):
    expected = pc.predict(village.scan(), model=village.model(), keep="none").labels
    for path in (saved, saved.parent):
        np.testing.assert_array_equal(
            pc.predict(village.scan(), model=path, keep="none").labels, expected
        )
    assert pc.load(saved).classes == {2: "ground", 5: "vegetation", 64: ""}


def test_the_metadata_describes_the_model(saved):
    metadata = metadata_of(saved)
    description = json.loads(metadata["description"])
    assert metadata["pointcarlo_format"] == "2"
    assert description["network"] == "UNet"
    assert description["setup"]["units"] == "metre"
    assert description["codes"] == [2, 5, 64]
    fields = description["inputs"]["fields"]
    assert [field["name"] for field in fields] == ["return_number", "number_of_returns"]


def test_loading_leaves_the_random_state_alone(saved):
    before = torch.get_rng_state()
    pc.load(saved)
    assert torch.equal(torch.get_rng_state(), before)


def test_loading_does_not_import_torchs_compiler():
    program = "import sys, pointcarlo; pointcarlo.load('aerial'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "torch" in modules
    assert "torch._dynamo" not in modules


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b"[2, 5, 64]", b"[2, 5, 65]"),
    ],
    ids=["empty", "cut header", "cut weights", "huge header", "one bit", "one code"],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.safetensors: .*damaged"):
        pc.load(saved)


@pytest.mark.parametrize(
    ("version", "cause"), [("3", "format 3.*upgrade"), ("", "not a pointcarlo model")]
)
def test_a_newer_or_foreign_file_is_refused(tmp_path, version, cause):
    path = tmp_path / "other.safetensors"
    safetensors.torch.save_file({"weight": torch.ones(1)}, path, {"pointcarlo_format": version})
    with pytest.raises(ValueError, match=cause):
        pc.load(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        pc.load(tmp_path)


@pytest.mark.parametrize("change", [{"spacings": (1, 2, 4, 8)}, {"weighting": "sum"}, {"width": 8}])
def test_a_network_that_would_not_load_as_it_is_cannot_be_saved(saved, change):
    model, before = pc.load(saved), saved.read_bytes()
    model.network = pc.models.UNet(6, 3, **model._config.arguments | change)
    with pytest.raises(ValueError, match="no longer the UNet"):
        model.save(saved)
    assert saved.read_bytes() == before
    model.network = pc.models.UNet(6, 3, **model._config.arguments)
    model.save(saved)


@pytest.mark.parametrize("convert", [torch.nn.Module.half, torch.nn.Module.double, torch.compile])
def test_a_converted_or_compiled_network_is_saved_and_applied(saved, convert):
    model = pc.load(saved)
    expected = pc.predict(village.scan(), model=model, keep="none").labels
    model.network = convert(model.network)
    model.save(saved)
    for each in (model, saved):
        assert (
            np.mean(pc.predict(village.scan(), model=each, keep="none").labels == expected) > 0.999
        )


def test_the_shipped_model_is_the_same_by_name_by_path_and_as_a_copy(tmp_path):
    named = pc.load("aerial")
    named.save(tmp_path / "copy")
    for path in (tmp_path / "copy", Path(pc.model_file.__file__).with_name("aerial.safetensors")):
        assert pc.load(path)._config == named._config
    assert (named._config.scenes.airborne, named._config.relabelling.either) == (True, ())
