import json
import math
import tomllib

import pytest
import torch

import pointcarlo as pc
from pointcarlo.catalogue.source import field_names
from pointcarlo.classes import Relabelling
from pointcarlo.shapes.protocols import PROTOCOLS
from pointcarlo.tasks import TASKS, task_named
from pointcarlo.training.toml import read_toml
from tests import figures, village

pytestmark = pytest.mark.usefixtures("one_validation")
FROZEN = {"steps": 1, "learning_rate": 1e-12, "batch_points": 512, "device": "cpu"}


@pytest.fixture
def data(tmp_path):
    return figures.write_folder(tmp_path / "data", test=1)


def train(task, data, run="run", **options):
    return pc.train(task, data, out=data.parent / run, **figures.QUICK | options)


@pytest.mark.parametrize(
    ("task", "network"),
    [
        (task, name)
        for task in TASKS
        for name in task_named(task).networks
        if "shapes" in task_named(task).scopes
    ],
)
def test_every_network_trains_on_uneven_shapes_and_loads(data, task, network, real_device):
    options = {"sampling": PROTOCOLS, "rotate": "y", "steps": 1, "device": real_device}
    model = train(task, data, network=network, **options)
    assert type(model.network).__name__ == network
    scores = pc.evaluate(data, model=model, protocol="occlusion", device=real_device)
    assert math.isfinite(task_named(task).metric.shown(scores._as_json()))


def test_the_test_split_is_never_read(data):
    (data / "ball" / "test" / "4.ply").write_text("not a point file")
    assert train("classify", data, steps=1).classes == {0: "ball", 1: "box"}


def test_parts_are_merged_and_inputs_chosen_by_name(data):
    model = train("parts", data, merge={64: 3}, ignore=[2], inputs="normal_x,ny,nz", steps=1)
    assert model.parts == {"ball": [1], "box": [1, 3]}
    with pytest.raises(ValueError, match="no field 'nx'"):
        pc.predict(pc.io.Scan(figures.scan("box").points), model=model, category="box")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("height,Intensity,r", "height,intensity,r"),
        ("x,y,z,height", "x,y,z,height"),
        ("pos_x,pos_y,pos_z,r,g,b", "x,y,z,red,green,blue"),
    ],
)
def test_a_name_stands_for_a_coordinate_or_a_colour_only_among_all_three(given, expected):
    assert field_names(given.split(",")) == expected.split(",")


def test_options_come_from_a_file_and_the_saved_ones_repeat_the_run(data):
    config = data.parent / "settings" / "mine.toml"
    config.parent.mkdir()
    text = (
        'learning-rate = 0.05\r\nwidth = 99\r\nmerge = {64 = 3}\r\nvalidation = "../data/box/test"'
    )
    config.write_text(text, encoding="utf-8-sig")
    first = train("parts", data, config=config, steps=1)
    saved = data.parent / "run" / "options.toml"
    options = tomllib.loads(saved.read_text())
    assert (options["learning_rate"], options["width"], options["merge"]) == (0.05, 4, {"64": 3})
    again = pc.train("parts", data, out=data.parent / "again", config=saved, device="cpu")
    assert figures.same_weights(first, again)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step = 3", "did you mean steps"),
        ("steps = '3'", "steps must be a whole number"),
        ("steps = true", "steps must be a whole number"),
        ("jitter = nan", "jitter must be a number"),
        ("merge = '3,4=5'", "such as"),
        ("network = UNet", "line 1"),
        ("batch-points = 200\nbatch_points = 300", "twice"),
    ],
)
def test_a_bad_options_file_is_named(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.toml: .*{cause}"):
        pc.train("parts", tmp_path, out=tmp_path / "run", config=tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("detect", {}, "task must be one of"),
        ("classify", {"network": "MCSeg"}, "MCClassH for classify"),
        ("classify", {"merge": {1: 2}}, "merge does not apply"),
        ("classify", {"inputs": "z"}, "all of x, y, z"),
        ("classify", {"sampling": "even"}, "one of uniform"),
        ("normals", {"inputs": "nx,ny,nz"}, "cannot be an input"),
        ("parts", {"inputs": "label"}, "cannot be an input"),
        ("parts", {"label_field": "part"}, r"\.ply: it has no field 'part'"),
        ("parts", {"ignore": [1, 2, 64]}, "gives 0"),
        ("parts", {"start_from": "model"}, "width cannot be chosen"),
        ("parts", {"resume": True, "overwrite": True}, "not both"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(data, task, options, cause):
    with pytest.raises(ValueError, match=cause):
        train(task, data, **options)
    assert not (data.parent / "run").exists()


def test_one_class_cannot_be_classified(data):
    with pytest.raises(ValueError, match="needs two classes"):
        train("classify", data / "box")


def test_fine_tuning_keeps_what_was_learnt_of_each_class_beside_new_ones(data, tmp_path):
    start = train("classify", data, "start", steps=1)
    start.save(tmp_path / "start.safetensors")
    figures.write_folder(data, ["apple"])
    options = FROZEN | {"start_from": tmp_path / "start.safetensors"}
    tuned = pc.train("classify", data, out=tmp_path / "run", **options)
    assert tuned.classes == {0: "apple", 1: "ball", 2: "box"}
    for old, new in zip(start.network.parameters(), tuned.network.parameters(), strict=True):
        torch.testing.assert_close(new[-len(old) :], old)
    with pytest.raises(ValueError, match="for the task classify, not parts"):
        pc.train("parts", data, out=tmp_path / "other", **options)
    with pytest.raises(ValueError, match="would be lost"):
        pc.train(
            "classify", data, out=tmp_path / "run", overwrite=True, start_from=tmp_path / "run"
        )


def test_fine_tuning_moves_the_weights_of_categories(data, tmp_path):
    old = train("parts", data, "start", network="MCSeg", steps=1).network.head
    figures.write_folder(data, ["apple"])
    tuned = pc.train("parts", data, out=tmp_path / "run", start_from=tmp_path / "start", **FROZEN)
    torch.testing.assert_close(tuned.network.head[0].weight[:, 1:], old[0].weight)
    torch.testing.assert_close(tuned.network.head[-1].weight[2:], old[-1].weight)


@pytest.mark.parametrize("building", [6, 40])
def test_the_shipped_model_is_fine_tuned_with_its_own_inputs_and_merges(tmp_path, building):
    known = list(pc.load("aerial").classes)
    scan = village.scan()
    codes = scan.fields["classification"]
    codes[codes == 5], codes[codes == 64] = 3, building
    data = village.write(tmp_path / "a.ply", pc.io.Scan(scan.points, {"classification": codes}))
    run, start = tmp_path / "run", pc.load("aerial")
    tuned = pc.train("segment", data, out=run, start_from="aerial", **FROZEN)
    assert list(tuned.classes) == sorted({*known, building})
    old, new = (
        model.network.head[-1].weight[[list(model.classes).index(code) for code in known]]
        for model in (start, tuned)
    )
    torch.testing.assert_close(new, old)
    assert read_toml(run / "options.toml")["start_from"] == "aerial"


def test_given_merges_and_ignored_classes_win_over_the_models():
    def relabelling(merge=None, ignore=None):
        return Relabelling.of({3: 5, 9: 1}, [0, 64]).replaced(merge, ignore)

    assert relabelling(ignore=[9]) == Relabelling.of({3: 5}, [9])
    assert relabelling(merge={64: 6}) == Relabelling.of({64: 6}, [0])
    assert relabelling(merge={1: 1}) == Relabelling.of({}, [0, 64])


@pytest.mark.parametrize("task", ["segment", "normals"])
def test_float64_as_the_programs_default_changes_nothing(data, task):
    paths, options = (
        (data, figures.QUICK)
        if task == "normals"
        else (village.write(data / "a.laz"), village.QUICK)
    )
    expected = pc.train(task, paths, out=data.parent / "single", **options)
    torch.set_default_dtype(torch.float64)
    try:
        model = pc.train(task, paths, out=data.parent / "double", **options)
        scores = pc.evaluate(paths, model=model, protocol="split")._as_json()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert figures.same_weights(model, expected)
    assert scores.keys() == pc.evaluate(paths, model=expected)._as_json().keys()


def test_fine_tuning_learns_the_tiles_own_classes_and_must_beat_the_start(tmp_path):
    scan = village.subset(village.scan(), slice(None, None, 2))
    codes = scan.fields["classification"]
    codes[scan.points[:, 1] < 2], codes[scan.points[:, 1] > 38], codes[:9] = 9, 14, 0
    data, run = village.write(tmp_path / "a.laz", scan), tmp_path / "run"
    ruinous = FROZEN | {"learning_rate": 1, "batch_points": 1000}
    tuned, start = (
        pc.train("segment", data, out=run, start_from="aerial", **ruinous),
        pc.load("aerial"),
    )
    assert tuned.classes.keys() == start.classes.keys() | {9, 14, 64}
    assert (tuned._config.name, tuned._config.scenes.airborne) == ("", False)
    record = json.loads((run / "run.json").read_text())
    assert ([entry["steps"] for entry in record["history"]], record["best"]["steps"]) == ([0, 1], 0)
    assert torch.equal(*(next(model.network.parameters()) for model in (tuned, start)))
