"""Pickles of version 0.1 load and work. Never regenerate the file."""

import gzip
import pickle
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pointcarlo as pc
from pointcarlo import upgrade
from tests.support import assert_near

STORED = Path(__file__).parent / "data_files" / "format1" / "layers.pickle.gz"


@pytest.fixture
def old():
    """Its `near` has been through both layers, forward and backward, and so has its caches."""
    return SimpleNamespace(**pickle.loads(gzip.decompress(STORED.read_bytes())))


def test_layers_on_used_neighbors(old):
    assert {"rows", "transposed"} < set(old.near._derived)
    for near in (old.near, old.near.to("cpu")):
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


@pytest.mark.parametrize("module", upgrade.MOVED)
def test_every_old_path_leads_to_a_class(module):
    for name in upgrade.MOVED[module]:
        assert isinstance(getattr(import_module(f"pointcarlo.{module}"), name), type)


def test_a_module_that_exists_wins(monkeypatch):
    monkeypatch.setitem(upgrade.MOVED, "ops.conv.reference", {})
    monkeypatch.delitem(sys.modules, "pointcarlo.ops.conv.reference", raising=False)
    monkeypatch.setattr(pc.ops.conv, "reference", None, raising=False)
    assert import_module("pointcarlo.ops.conv.reference").with_gradients
