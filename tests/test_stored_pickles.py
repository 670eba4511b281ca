"""Pickles of every release load and work. Never regenerate the files."""

import gzip
import pickle
import re
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pointcarlo as pc
from pointcarlo import upgrade
from tests.support import assert_near

STORED = Path(__file__).parent / "data_files"


def unpickled(name):
    return SimpleNamespace(**pickle.loads(gzip.decompress((STORED / name).read_bytes())))


@pytest.fixture(params=["format1", "format2"])
def old(request):
    """Its searches have been through the layers, forward and backward, and so had caches."""
    return unpickled(f"{request.param}/layers.pickle.gz")


def test_layers_on_used_neighbors(old):
    used = getattr(old, "within", old.near)
    for near in (used, used.to("cpu")):
        for layer, (expected, gradient) in zip(old.layers, old.results, strict=True):
            out = layer(old.features, near)
            assert_near(out, expected)
            assert_near(torch.autograd.grad(out.square().sum(), old.features)[0], gradient)
    assert torch.equal(old.near.query_radius, old.near.radius[old.near.query.batch])


def test_a_hierarchy_keeps_its_searches_and_makes_new_ones(old):
    assert old.levels.neighbors(0, 1, 0.5) is old.near
    assert torch.equal(old.levels.neighbors(1, 0, 0.7).indices, old.wider)


def test_networks_on_clouds(old):
    for network, expected in zip(old.networks, old.scores, strict=True):
        assert_near(network(old.features, old.clouds), expected)


def test_models_and_results_of_version_0_2(tmp_path):
    old, survey = unpickled("format2/results.pickle.gz"), STORED / "format1/survey"
    assert (pc.predict(old.scan, model=old.model).labels == old.prediction.labels).all()
    assert old.scores.confusion.tolist() == pc.evaluate(survey, model=old.model).confusion.tolist()
    assert len(old.scores.files) == 2
    assert old.errors.rmse == pytest.approx(pc.evaluate(survey / "a.laz", model=old.values).rmse)
    old.values.save(tmp_path / "again")
    assert pc.load(tmp_path / "again")._config == old.values._config
    assert (old.result.points, old.angles.mean_angle, old.parts.accuracy) == (911, 1, 1)
    assert (str(old.error), len(old.batch.to("cpu").clouds)) == (
        "a.laz: it is empty",
        len(old.batch.targets),
    )
    assert (old.aerial._config.name, old.aerial._config.scenes.airborne) == ("aerial", True)


def test_new_pickles_name_public_paths_and_hold_no_caches(old):
    old.layers[0](old.features, old.near).sum().backward()
    data = pickle.dumps([old.levels, old.layers, pc.io.Scan([[0, 0, 0]]), pc.NormalScores(1, 1)])
    modules = set(re.findall(rb"pointcarlo[\w.]*", data))
    assert modules == {
        b"pointcarlo",
        b"pointcarlo.nn",
        b"pointcarlo.io",
        b"pointcarlo.ops.grid.scale",
    }
    assert torch.equal(pickle.loads(data)[0].neighbors(1, 0, 0.7).indices, old.wider)


@pytest.mark.parametrize("module", upgrade.MOVED)
def test_every_old_path_leads_to_a_class(module):
    for name in upgrade.MOVED[module]:
        assert isinstance(getattr(import_module(f"pointcarlo.{module}"), name), type)


def test_a_module_that_exists_wins(monkeypatch):
    monkeypatch.setitem(upgrade.MOVED, "ops.conv.reference", {})
    monkeypatch.delitem(sys.modules, "pointcarlo.ops.conv.reference", raising=False)
    monkeypatch.setattr(pc.ops.conv, "reference", None, raising=False)
    assert import_module("pointcarlo.ops.conv.reference").with_gradients
