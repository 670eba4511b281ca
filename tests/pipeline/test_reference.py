import json

import laspy
import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.catalogue.entry import Entry
from pointcarlo.cli import main
from pointcarlo.survey import pairing
from pointcarlo.survey.reader import Reading

RNG = np.random.default_rng(0)
POINTS = (RNG.uniform(0, [40, 40, 5], (4000, 3)) + np.array([650_000, 6_860_000, 100])).round(3)
TRUTH = RNG.choice([2, 3, 5, 6], 4000).astype(np.uint8)
GUESS = np.where(RNG.random(4000) < 0.8, TRUTH, RNG.choice([1, 2, 6], 4000)).astype(np.uint8)


def write(path, points, codes, scale=0.001, offset=0.0, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix not in (".las", ".laz"):
        pc.io.write(path, pc.io.Scan(points, {"classification": codes, **fields}))
        return path
    las = laspy.LasData(laspy.LasHeader(point_format=6, version="1.4"))
    las.header.scales, las.header.offsets = np.full(3, scale), POINTS[0].round() + offset
    las.x, las.y, las.z = points.T
    for name, values in {"classification": codes, **fields}.items():
        las[name] = values
    las.write(path)
    return path


def confusion(truth, guess):
    codes = np.union1d(truth, guess)
    return [[np.sum((truth == t) & (guess == g)) for g in codes] for t in codes]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b.laz", {}),
        ("b.las", {"scale": 0.01, "offset": 0.123}),
        ("b.las", {"scale": 0.01}),
        ("b.csv", {}),
        ("b.ply", {}),
    ],
)
def test_a_reordered_or_rescaled_copy_scores_the_same(tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(pairing, "_BLOCK_POINTS", 500)
    order, points = RNG.permutation(len(POINTS)), POINTS
    if name == "b.csv":
        points = np.floor(POINTS * 100) / 100
    copy, truth = (
        write(tmp_path / name, points[order], GUESS[order], **options),
        write(tmp_path / "a.laz", POINTS, TRUTH),
    )
    scores, swapped = pc.evaluate(copy, reference=truth), pc.evaluate(truth, reference=copy)
    assert scores.confusion.tolist() == swapped.confusion.T.tolist() == confusion(TRUTH, GUESS)
    assert scores.unpaired == (0, 0)


@pytest.mark.parametrize(("scale", "offset"), [(0.01, 0), (0.001, 0.0005)])
def test_crowded_points_halfway_between_places_find_their_own_partners(tmp_path, scale, offset):
    points = POINTS[0] + ((POINTS - POINTS[0]) * scale * [3, 3, 0]).round(3)
    truth = write(tmp_path / "a.las", points, TRUTH)
    nudged = points + RNG.choice([-1e-6, 1e-6], points.shape)  # each writer rounds its own way
    scores = pc.evaluate(write(tmp_path / "b.las", nudged, TRUTH, scale, offset), reference=truth)
    assert (scores.accuracy, scores.unpaired) == (1, (0, 0))


def test_a_stray_point_does_not_make_one_block_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(pairing, "_BLOCK_POINTS", 1000)
    entry = Entry(write(tmp_path / "a.las", np.r_[POINTS[1:], POINTS[:1] + 1e6], TRUTH))
    sizes = [len(labels) for labels, _ in pairing.Pairs((entry, entry), (Reading(), Reading()))]
    assert sum(sizes) == len(POINTS)
    assert max(sizes) <= 500


def test_points_at_one_place_pair_in_file_order_and_the_others_are_counted(tmp_path):
    rows = [0, 0, 1, 0, 2, 3]
    truth = write(tmp_path / "a.las", POINTS[rows], [2, 5, 6, 6, 2, 2], withheld=[0, 0, 0, 0, 0, 1])
    moved = POINTS[[1, 0, 0, 2, 3]] + np.outer([0, 0, 0, 1, 0], [0.003, 0, 0])
    scores = pc.evaluate(write(tmp_path / "b.las", moved, [6, 2, 5, 2, 6]), reference=truth)
    assert (scores.accuracy, scores.counts, scores.unpaired) == (1, {2: 1, 5: 1, 6: 1}, (1, 2))
    with pytest.raises(ValueError, match="none of its points"):
        pc.evaluate(write(tmp_path / "c.las", moved + 1, 5 * [2]), reference=truth)


def test_folders_pair_by_name_and_the_report_has_every_figure(tmp_path, capsys):
    for name, rows in {"a": slice(1000), "b.v2": slice(1000, None)}.items():
        write(tmp_path / f"truth/{name}.laz", POINTS[rows], TRUTH[rows])
        write(tmp_path / f"ours/deep/{name}.ply", POINTS[rows], 0 * GUESS[rows], guess=GUESS[rows])
    write(tmp_path / "truth/alone.laz", POINTS[:5], TRUTH[:5])
    command = f"evaluate {tmp_path}/ours --reference {tmp_path}/truth --field guess"
    command += " --merge 3=5 --ignore 6 --per-file"
    for flags in ("", " --json"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main((command + flags).split())
    printed = capsys.readouterr()
    assert "alone.laz: no labelled file" in printed.err
    assert all(
        word in printed.out for word in ("precision", "type II", "b.v2.ply", "without a partner")
    )

    result = json.loads(printed.out.splitlines()[-1])
    is_ground, is_said = (TRUTH == 2)[TRUTH != 6], (GUESS == 2)[TRUTH != 6]
    errors = (
        np.mean(~is_said[is_ground]),
        np.mean(is_said[~is_ground]),
        np.mean(is_said != is_ground),
    )
    assert tuple(result["ground_errors"].values()) == pytest.approx(errors)
    ground, vegetation = result["classes"]
    assert ground["precision"] == pytest.approx(np.mean(is_ground[is_said]))
    assert (vegetation["name"], vegetation["count"]) == ("vegetation", np.isin(TRUTH, [3, 5]).sum())
    assert result["left_out"] == [{"code": 6, "count": np.sum(TRUTH == 6)}]
    assert [each["classes"][0]["count"] for each in result["files"]] == [
        np.sum(t == 2) for t in np.split(TRUTH, [1000])
    ]


def test_an_unquoted_pattern_of_references_is_named(tmp_path):
    files = [write(tmp_path / f"{f}/{n}.las", POINTS[:5], TRUTH[:5]) for f in "xy" for n in "ab"]
    with pytest.raises(ValueError, match="quote a pattern"):
        pc.evaluate([tmp_path / "x", files[3]], reference=files[2])


def test_a_set_is_right_within_and_a_false_positive_outside(tmp_path):
    truth = write(tmp_path / "a.las", POINTS[:6], [100, 100, 100, 2, 5, 5])
    scores = pc.evaluate(
        write(tmp_path / "b.las", POINTS[:6], [5, 1, 2, 2, 5, 6]),
        reference=truth,
        either={100: [1, 3, 6]},
        merge={3: 5},
    )
    assert (scores.iou, scores.accuracy, scores.either) == ({2: 0.5, 5: 0.5}, 4 / 6, (100,))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"model": "run"}, "model does not apply"), ({"field": "guess"}, "no field 'guess'")],
)
def test_a_mistake_is_named(tmp_path, options, cause):
    path = write(tmp_path / "a.las", POINTS[:5], TRUTH[:5])
    with pytest.raises(ValueError, match=cause):
        pc.evaluate(path, reference=path, **options)


def test_a_reference_must_pair_with_half_of_the_points_but_may_be_a_part(tmp_path):
    truth = write(tmp_path / "a.las", POINTS, TRUTH)
    moved = POINTS + np.outer(np.arange(len(POINTS)) >= 1900, [0, 0, 0.5])
    with pytest.raises(ValueError, match="only 1,900 of its points can be paired"):
        pc.evaluate(write(tmp_path / "b.las", moved, TRUTH), reference=truth)
    part = write(tmp_path / "c.las", POINTS[:100], TRUTH[:100])
    assert pc.evaluate(truth, reference=part).unpaired == (3900, 0)
