"""The commands of docs/recipes.md run as they are written, where PDAL is installed."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.cli import main
from tests import village

PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text(encoding="utf-8")


def follow_the_page():
    for name, text in re.findall(r"^`(\w+\.json)`.*?```json\n(.*?)```", PAGE, re.M | re.S):
        Path(name).write_text(text)
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S))
    for part in re.split(r"^(pointcarlo .*)", script, flags=re.M):
        if part.startswith("pointcarlo"):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(part)[1:])
        else:
            subprocess.run(["sh", "-ec", part], check=True)


def cells(raster):
    subprocess.run(["pdal", "translate", raster, "cells.csv"], check=True)
    values = np.loadtxt("cells.csv", delimiter=",", skiprows=1, usecols=-1)
    return values[values > -9999]


@pytest.mark.skipif(not shutil.which("pdal"), reason="needs PDAL")
def test_the_recipes_give_their_products(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scan = village.scan()
    is_west = scan.points[:, 0] < np.median(scan.points[:, 0])
    for name, rows in {"west": is_west, "east": ~is_west}.items():
        village.write(Path(f"survey/{name}.laz"), village.subset(scan, rows))
    shutil.copytree("survey", "truth")
    follow_the_page()

    ground = scan.points[scan.fields["classification"] == 2, 2]
    assert cells("terrain.tif").mean() == pytest.approx(ground.mean(), abs=0.3)
    labelled = [pc.io.read(file).fields for file in Path("labelled").glob("*.laz")]
    tallest = max(each["HeightAboveGround"][each["classification"] == 5].max() for each in labelled)
    assert cells("canopy.tif").max() == pytest.approx(tallest, abs=0.01)
    assert 0 < len(pc.io.read("overview.laz")) <= len(pc.io.read("site.copc.laz")) == len(scan)
    errors = re.findall(r"^ground, total error +([\d.]+)", capsys.readouterr().out, re.M)
    assert [float(error) < 10 for error in errors] == [True, True]
