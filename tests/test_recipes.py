"""The commands of docs/recipes.md run as they are written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio

import pointcarlo as pc
from tests import manual, village

PAGE = manual.ROOT / "docs/recipes.md"


def follow(heading):
    section = manual.text_of(PAGE).split(f"\n## {heading}")[1].split("\n## ")[0]
    for example in manual.examples_in(section, "sh"):
        manual.run(example, PAGE, {})


def values_at(path, points):
    with rasterio.open(path) as raster:
        cells = rasterio.transform.rowcol(raster.transform, *points.T[:2])
        return raster.read(1)[tuple(np.array(cells, int))]  # rasterio 1.4.0 gives floats


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """It lies where the page looks, in two files with its classes and two without."""
    monkeypatch.chdir(tmp_path)
    scan = village.scan()
    scan.points = (scan.points + np.array([770_500, 6_277_500, 0])).round(2) + 0.005
    is_west = scan.points[:, 0] < np.median(scan.points[:, 0])
    for name, rows in {"west": is_west, "east": ~is_west}.items():
        village.write(Path(f"truth/{name}.laz"), half := village.subset(scan, rows))
        half.fields["classification"][:] = 0
        village.write(Path(f"survey/{name}.laz"), half)
    return scan


@pytest.mark.usefixtures("one_validation")
def test_a_raw_survey_becomes_maps_that_can_be_checked_and_corrected(truth):
    def check_the_maps():
        ground, roofs, trees = (
            truth.points[truth.fields["classification"] == c] for c in (2, 64, 5)
        )
        assert np.quantile(abs(values_at("maps/terrain.tif", ground) - ground[:, 2]), 0.95) < 0.3
        assert np.median(abs(values_at("maps/surface.tif", roofs) - roofs[:, 2])) < 0.5
        assert np.median(values_at("maps/canopy.tif", roofs)) == 0
        assert np.median(values_at("maps/canopy.tif", trees)) > 3

    follow("From a raw survey")
    check_the_maps()
    shutil.copytree("labelled", "corrected", ignore=shutil.ignore_patterns(".*"))
    follow("Finding and correcting")
    check_the_maps()
    assert 0.5 < np.median(values_at("checks/confidence.tif", truth.points)) <= 1
    assert {path.stem for path in Path().glob("*.png")} == {
        "terrain",
        "confidence",
        "place",
        "section",
    }


@pytest.mark.skipif(not shutil.which("pdal"), reason="needs PDAL")
def test_the_recipes_with_pdal_give_their_products(truth, capsys):
    follow("A file for a web viewer")
    assert 0 < len(pc.io.read("overview.laz")) <= len(pc.io.read("site.copc.laz")) == len(truth)
    follow("PDAL's ground filter")
    errors = re.findall(r"^ground, total error +([\d.]+)", capsys.readouterr().out, re.M)
    assert [float(error) < 10 for error in errors] == [True, True]
