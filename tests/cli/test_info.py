import json

import numpy as np
import pyproj
import pytest

from pointcarlo import io
from pointcarlo.cli import main


@pytest.fixture
def info(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that holds grid.laz, 100 points half a foot apart."""
    monkeypatch.chdir(tmp_path)
    points = np.mgrid[:10, :10, :1].reshape(3, -1).T / 2 + [1000, 2000, 30]
    fields = {"classification": np.repeat([2, 6], [75, 25])}
    io.write("grid.laz", io.Scan(points, fields, pyproj.CRS("EPSG:2263+5703")))

    def info(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["info", *arguments])
        return stopped.value.code, *capsys.readouterr()

    return info


def test_it_prints_what_training_depends_on(info):
    status, out, err = info("grid.laz")
    assert (status, err) == (0, "")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {
        "points 100",
        "extent x 1000 to 1004.5 (4.5)",
        "CRS NAD83 / New York Long Island (ftUS) + NAVD88 height",
        "units US survey foot; heights in metre",
        "spacing 0.5 to the nearest point (median); 80% between 0.5 and 0.5",
        "classification uint8 2 to 6",
        "classification 2 75 75.0%",
        "6 25 25.0%",
    } <= set(lines)


def test_a_bad_file_is_named_and_the_rest_go_on(info, tmp_path):
    (tmp_path / "cut.laz").write_bytes((tmp_path / "grid.laz").read_bytes()[:-40])
    status, out, err = info("missing.ply", ".", "--json")
    missing, cut, grid = json.loads(out)
    assert status == 1
    assert err.splitlines() == [f"error: {missing['error']}", f"error: {cut['error']}"]
    assert cut["error"] == "cut.laz: its compressed data is truncated or damaged"
    assert grid["classes"] == {"classification": {"2": 75, "6": 25}}


def test_columns_and_strict_json(info, tmp_path):
    (tmp_path / "a.txt").write_text("7 nan 0 0 inf\n")
    _, out, _ = info("a.txt", "--columns", "label,x,y,z,heat", "--json")
    (result,) = json.loads(out, parse_constant=pytest.fail)
    assert (result["extent"], result["classes"]) == (None, {"label": {"7": 1}})


def test_degrees_are_a_warning(info):
    io.write("a.ply", io.Scan([[2.3, 48.8, 35]], crs=pyproj.CRS(4326)))
    status, out, _ = info("a.ply")
    assert status == 0
    assert "reproject" in out


def test_names_from_the_file_stay_text(info, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,[bold]a[/],\x1b[2Jb\n1,2,3,4,5\n")
    _, out, _ = info("a.csv")
    assert "[bold]a[/]" in out
    assert "\x1b" not in out
