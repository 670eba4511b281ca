import json

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.training import loop
from tests import village
from tests.figures import same_weights

SHALLOW = village.QUICK | {"levels": 1}


@pytest.fixture
def data(tmp_path):
    return village.write(tmp_path / "data" / "a.laz").parent


def train(data, run="run", **options):
    return pc.train("segment", data, out=data.parent / run, **SHALLOW | options)


def record(data):
    return json.loads((data.parent / "run" / "run.json").read_text())


def test_the_model_learns_to_label_another_scan(tmp_path):
    unseen = village.write(tmp_path / "unseen.laz", village.scan(5, side=60))
    assert min(pc.evaluate(unseen, model=village.model()).iou.values()) > 0.8


def test_the_seed_alone_decides_the_weights(data):
    state = torch.get_rng_state()
    first = train(data, "first")
    assert torch.equal(torch.get_rng_state(), state)
    assert same_weights(first, train(data, "workers", workers=1))
    assert not same_weights(first, train(data, "other", seed=1))


def test_the_saved_model_is_the_best_on_the_validation_files(data):
    held_out = village.write(data / "b.laz", village.scan(2))
    model = train(data, validation=held_out, steps=4)
    run = record(data)
    assert [entry["steps"] for entry in run["history"]] == [1, 2, 3, 4]
    best = max(entry["validation"]["mean_iou"] for entry in run["history"])
    assert pc.evaluate(held_out, model=model, device="cpu").mean_iou == best


def test_a_run_can_be_bounded_by_time(data):
    train(data, steps=None, minutes=1e-9)
    assert record(data)["history"][-1]["steps"] == 2


def test_classes_are_merged_and_ignored_beside_files_with_nothing_to_learn(data):
    scan = village.scan()
    village.write(
        data / "only-ignored.laz", village.subset(scan, scan.fields["classification"] == 5)
    )
    village.write(data / "one-point.laz", village.subset(scan, [0]))
    village.write(data / "no-points.laz", village.subset(scan, []))
    assert train(data, merge={64: 6}, ignore=[5]).classes == {2: "ground", 6: "building"}


def test_an_existing_run_is_kept(data):
    kept = data.parent / "run" / "model.safetensors"
    kept.parent.mkdir()
    kept.write_text("precious")
    with pytest.raises(FileExistsError, match="neither empty nor a run"):
        train(data)
    assert kept.read_text() == "precious"


def test_divergence_stops_the_run_and_leaves_the_last_good_model(data, monkeypatch):
    real_step, factors = loop.train_step, iter([1, np.nan])

    def step(network, optimizer, batch, loss_of, **options):
        return real_step(
            network, optimizer, batch, lambda *a: loss_of(*a) * next(factors), **options
        )

    monkeypatch.setattr(loop, "train_step", step)
    with pytest.raises(FloatingPointError, match="step 2"):
        train(data)
    weights = pc.load(data.parent / "run").network.state_dict().values()
    assert all(tensor.isfinite().all() for tensor in weights)
    monkeypatch.undo()
    train(data, resume=True)
    assert [entry["steps"] for entry in record(data)["history"]] == [1, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_field": "kind"}, r"a\.laz: it has no field 'kind'"),
        ({"inputs": ["wetness"]}, "no field 'wetness'"),
        ({"inputs": ["intensity"]}, "'intensity' is absent or the same"),
        ({"inputs": ["classification"]}, "cannot be an input"),
        ({"ignore": [2, 5]}, "only class 64"),
        ({"steps": 0}, "steps"),
        ({"spacing": float("nan")}, "spacing"),
        ({"width": 7}, "width"),
        ({"device": "tpu"}, "device"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(data, options, cause):
    with pytest.raises(ValueError, match=cause):
        train(data, **options)
    assert not (data.parent / "run").exists()


def test_no_training_files(data, tmp_path):
    with pytest.raises(ValueError, match="none is left"):
        train(data, validation=data)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="no point files"):
        train(tmp_path / "empty")
