"""What "segment" makes of a user's codes."""

import logging
import tomllib

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.survey.evidence import examine
from pointcarlo.survey.scene import Scene
from pointcarlo.tasks.segment import set_loss
from pointcarlo.training import scenes
from pointcarlo.training.augment import DEFECT_KINDS, KINDS
from pointcarlo.training.simulate import simulate_scan
from tests import village
from tests.figures import same_weights

SCAN = simulate_scan(1, side=40)
STANDARD = SCAN.fields["classification"].astype(np.int32)


def recoded(ground, vegetation, building):
    return np.select([STANDARD == 2, STANDARD == 5], [ground, vegetation], building).astype("i4")


@pytest.fixture
def train(tmp_path):
    def train(run, codes, field="classification", **options):
        data = village.write(tmp_path / f"{run}.ply", pc.io.Scan(SCAN.points, {field: codes}))
        base = {"spacing": None, "width": None} if "start_from" in options else {}
        options = village.QUICK | {"steps": 1, "label_field": field} | base | options
        return pc.train("segment", data, out=tmp_path / run, **options)

    train.kinds = lambda run: tomllib.loads((tmp_path / run / "options.toml").read_text())[
        "augment"
    ]
    return train


@pytest.mark.parametrize(
    ("codes", "contradicts", "has_houses"),
    [
        ((2, 5, 6), False, True),
        ((2, 5, 64), False, False),
        ((2, 6, 1), False, True),
        ((1, 2, 6), True, False),
        ((6, 5, 2), True, False),
        ((0, 5, 6), False, False),
        ((10, 20, 30), True, False),
    ],
)
@pytest.mark.parametrize(("slope", "stride"), [(0, 1), (0.6, 1), (0.3, 8)])
def test_codes_are_judged_by_the_points(codes, contradicts, has_houses, slope, stride):
    points = SCAN.points + np.outer(slope * SCAN.points[:, 0], [0, 0, 1])
    sample = Scene(points[::stride], np.empty((0, 0)), recoded(*codes)[::stride])
    assert examine([sample], spacing=0.5) == (contradicts, has_houses)


def test_real_surveys_bear_out_their_codes(real_data):
    paths = sorted(real_data.glob("aerial/dev/[fn][irl]_*"))
    assert paths
    for path in paths:
        scan = pc.io.read(path)
        codes = scan.fields["classification"]
        evidence = examine([Scene(scan.points, np.empty((0, 0)), codes)], spacing=0.5)
        assert evidence == (False, (codes == 6).sum() > 1000), path.name


def test_houses_and_names_follow_the_data_and_not_the_fields_name(train, caplog):
    caplog.set_level(logging.INFO, "pointcarlo")
    assert train("las", STANDARD).classes == {2: "ground", 5: "high vegetation", 6: "building"}
    assert f"augmentation: {', '.join(KINDS + DEFECT_KINDS)}" in caplog.messages
    assert set(train("renamed", STANDARD, "kind").classes.values()) == {""}
    assert train.kinds("las") == train.kinds("renamed") == [*KINDS, *DEFECT_KINDS]

    own, other = (train(field, recoded(1, 2, 6), field) for field in ("classification", "label"))
    assert own.classes == {1: "", 2: "", 6: ""}
    assert same_weights(own, other)
    assert train.kinds("label") == [
        *(kind for kind in KINDS if kind != "houses"),
        "strips",
        "rough",
    ]


def test_augmentation_is_chosen_by_name(train, monkeypatch):
    changed, augment = [], scenes.augment

    def watch(crop, *others):
        before = crop.points.copy()
        after = augment(crop, *others)
        changed.append([not np.array_equal(before[:, i], after.points[:, i]) for i in (0, 2)])
        return after

    monkeypatch.setattr(scenes, "augment", watch)
    for kinds, expected in {
        "None": [False, False],
        "turn": [True, False],
        "terrain": [False, True],
    }.items():
        changed.clear()
        train(kinds, STANDARD, augment=kinds)
        assert np.unique(changed, axis=0).tolist() == [expected]
        assert train.kinds(kinds) == [kinds.lower()]
    for kinds, cause in {
        "huts": "one of thinning, turn",
        "none,turn": "none alone",
        "houses": "2 and 6",
    }.items():
        with pytest.raises(ValueError, match=cause):
            train("bad", recoded(2, 5, 64), augment=kinds)


def test_minus_one_is_neither_learnt_nor_scored(train, tmp_path):
    gaps = np.arange(len(STANDARD)) % 3 == 0
    model = train("run", np.where(gaps, -1, STANDARD), "label")
    assert list(model.classes) == [2, 5, 6]
    scores = pc.evaluate(tmp_path / "run.ply", model=model)
    assert (list(scores.counts), scores.left_out) == ([2, 5, 6], {-1: gaps.sum()})


@pytest.mark.parametrize(
    ("codes", "options", "expected"),
    [
        ((0, 5, 6), {}, {1: "unclassified", 2: "ground", 5: "vegetation", 6: "building"}),
        ((0, 5, 6), {"ignore": [0, 1]}, {2: "ground", 5: "vegetation", 6: "building"}),
        ((2, 5, 0), {"merge": {1: 5, 6: 5}}, {2: "ground", 5: "high vegetation"}),
        ((1, 2, 8), {}, {1: "", 2: "", 8: ""}),
        ((2, 30, 40), {"field": "species"}, {2: "", 30: "", 40: ""}),
    ],
)
def test_fine_tuning_on_standard_codes_keeps_what_the_data_lacks(
    train, tmp_path, codes, options, expected
):
    known = np.where(np.arange(len(STANDARD)) % 50, STANDARD, 1)
    train("start", known, merge={3: 5, 4: 5}, ignore=[0], levels=1)
    tuned = train("run", recoded(*codes), start_from=tmp_path / "start", **options)
    assert tuned.classes == expected


def test_a_checked_ground_is_the_default_and_needs_a_ground(train):
    def checks(codes, **options):
        model = train("run", recoded(*codes), overwrite=True, **options)
        return model._config.scenes.checked_ground

    assert checks((2, 5, 6))
    assert checks((2, 5, 6), start_from="aerial")
    assert not checks((2, 5, 6), start_from="aerial", ground="plain")
    assert not checks((1, 2, 8), start_from="aerial")
    with pytest.raises(ValueError, match="class 2 must be the lowest surface"):
        checks((1, 2, 8), ground="checked")


def test_scoring_needs_the_field_that_was_learnt(train, tmp_path):
    model = train("run", STANDARD, "species")
    other = village.write(tmp_path / "other.laz")
    with pytest.raises(ValueError, match="no field 'species'"):
        pc.evaluate(other, model=model)
    assert pc.evaluate(other, model=model, label_field="classification").counts


def test_a_sets_loss_is_that_of_its_summed_probability():
    scores, targets = torch.randn(4, 3), torch.tensor([0, 3, -100, 2])
    barred = ~torch.cat([torch.eye(3), torch.tensor([[0, 1, 1]])]).bool()
    shares = scores.softmax(dim=1)
    expected = -(shares[0, 0].log() + 2 * shares[1, 1:].sum().log() + shares[3, 2].log()) / 4
    torch.testing.assert_close(
        set_loss(scores, targets, barred, torch.tensor([1, 1, 1, 2.0])), expected
    )


@pytest.mark.parametrize("code", [100, 1])
def test_sets_are_saved_with_the_run_and_the_model(train, tmp_path, code):
    codes = np.where((STANDARD != 2) & (SCAN.points[:, 0] < 20), code, STANDARD)
    options = {"either": {code: [1, 5, 6, 14]}, "ignore": [14], "levels": 5, "heights": "none"}
    model = train("run", codes, **options)
    assert list(model.classes) == [1, 2, 5, 6]
    assert (len(model.network.spacings), model._config.inputs.channels) == (5, 1)
    assert same_weights(model, train("run", codes, resume=True, **options))
    scores = pc.evaluate(tmp_path / "run.ply", model=model)
    assert (scores.either, list(scores.iou)) == ((code,), [2, 5, 6])
    assert list(train("tuned", codes, start_from=tmp_path / "run").classes) == [1, 2, 5, 6]
