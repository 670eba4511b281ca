"""What a producer knew stays, and is never scored as found."""

import json
from pathlib import Path

import laspy
import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.cli import main
from tests import village

SPECIAL = [7, 18, 9, 12, 14, 20, 70]


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Its buildings have code 6, and its first points each special class in turn."""
    monkeypatch.chdir(tmp_path)
    scan = village.subset(village.scan(), slice(None, None, 3))
    codes = scan.fields["classification"]
    codes[codes == 64], codes[-50:], codes[:70] = 6, 1, np.resize(SPECIAL, 70)
    village.write(Path("a.laz"), scan)
    village.model().save("model")
    return scan


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, SPECIAL),
        ({"keep": [6]}, [6, *SPECIAL]),
        ({"keep": "6,9"}, [6, *SPECIAL]),
        ({"keep": "all"}, [2, 5, 6, *SPECIAL]),
        ({"keep": "None"}, []),
        ({"keep": "none", "lock": [9]}, [9]),
        ({"field": "guess"}, []),
        ({"field": "guess", "keep": [9]}, [9]),
    ],
)
def test_which_classes_stay(scan, options, kept):
    result = pc.predict("a.laz", model="model", out="b.laz", **options)
    given = scan.fields["classification"]
    is_kept = np.isin(given, kept)
    np.testing.assert_array_equal(result.confidence == 0, is_kept)
    np.testing.assert_array_equal(result.labels[is_kept], given[is_kept])
    written = pc.io.read("b.laz").fields[options.get("field", "classification")]
    np.testing.assert_array_equal(written, result.labels)


def test_noise_is_hidden_from_the_network_by_default_and_nothing_else_is(scan):
    is_noise = np.isin(scan.fields["classification"], [7, 18])
    scan.points[is_noise, 2] -= 15
    labels = pc.predict(scan, model="model").labels[~is_noise]
    expected = pc.predict(village.subset(scan, ~is_noise), model="model", keep="none").labels
    np.testing.assert_array_equal(labels[50:], expected[50:])


def test_a_file_without_usable_classes_and_a_model_with_its_own_codes_keep_nothing(scan):
    for fields in ({}, {"classification": np.full(len(scan), "tree")}):
        assert pc.predict(pc.io.Scan(scan.points, fields), model="model").confidence.all()
    options = village.QUICK | {"levels": 1, "steps": 1, "merge": {2: 30}}
    own = pc.train("segment", "a.laz", out="run", **options)
    assert not any(own.classes.values())
    assert pc.predict(scan, model=own).confidence.all()


def test_the_command_ends_with_the_points_in_each_class_also_when_it_skips(scan, capsys):
    for flags in ("", "", "--json"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(f"predict a.laz --model model --out out {flags}".split())
    *lines, printed = capsys.readouterr().out.splitlines()
    first, again = lines[1 : len(lines) // 2], lines[len(lines) // 2 + 1 :]
    assert first == again
    assert ["9", "water", "10", "10"] in [line.split() for line in first]
    assert first[-1].split() == ["all", f"{len(scan):,}", "70"]
    codes, counts = np.unique(pc.io.read("out/a.laz").fields["classification"], return_counts=True)
    expected = dict(zip(map(str, codes), counts.tolist(), strict=True))
    assert json.loads(printed)["results"][0]["classes"] == expected


@pytest.mark.parametrize("function", [pc.predict, pc.predict_files])
def test_no_score_counts_a_kept_class_as_found(scan, function, caplog):
    assert pc.evaluate("a.laz", model="model").iou[9] == 0
    function("a.laz", model="model", out="b.laz")
    Path("b.laz").touch()
    scores = pc.evaluate("b.laz", reference="a.laz")
    assert scores.left_out == dict.fromkeys(SPECIAL, 10)
    assert "was kept from its input, and is left out" in caplog.text
    function("a.laz", model="model", out="b.laz", keep="none", overwrite=True)
    assert pc.evaluate("b.laz", reference="a.laz").iou[9] == 0


def test_kept_overlap_becomes_the_flag_where_the_point_format_changes(scan):
    old = laspy.create(point_format=1, file_version="1.2")
    old.xyz, old.classification = scan.points, np.where(np.arange(len(scan)) % 3, 1, 12)
    old.write("old.las")
    pc.predict("old.las", model="model", out="new.copc.laz")
    new = laspy.read("new.copc.laz")
    assert np.count_nonzero(new.overlap) == np.count_nonzero(old.classification == 12)
    assert 12 not in np.asarray(new.classification)
