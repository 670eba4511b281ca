"""Runs each kind of job once, as a user would: python scripts/smoke_test.py

It needs only the installed package with the extra `raster`, and works on every system.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import pointcarlo as pc
from pointcarlo.training.simulate import simulate_scan


def python(folder, *words):
    print("python", *words, flush=True)
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def check_a_layer():
    points = torch.rand(300, 3)
    near = pc.ops.radius_search(points, 0.2)
    distances = (points[:, None] - points).norm(dim=2)
    assert (distances < 0.1999).sum() <= len(near.indices) <= (distances < 0.2001).sum()
    layer = pc.nn.BasisConv(3, 8)
    layer(points, near).square().sum().backward()
    assert layer.weight.grad.abs().sum() > 0


def check_the_commands(folder):
    def pointcarlo(line):
        return python(folder, "-m", "pointcarlo", *line.split())

    scan = simulate_scan(0, side=80)
    pc.io.write(folder / "survey" / "tile.laz", scan)
    pointcarlo("info survey/tile.laz")

    # The second time replaces a file, which Windows refuses while that file is open.
    pointcarlo("predict survey --out labelled")
    pointcarlo("predict survey --out labelled --height above --overwrite")
    labels = pc.io.read(folder / "labelled" / "tile.laz").fields["classification"]
    assert np.mean((labels == 2) == (scan.fields["classification"] == 2)) > 0.9
    assert json.loads(pointcarlo("evaluate labelled --reference survey --json"))["accuracy"] > 0.8

    pointcarlo("raster labelled --out rasters")
    pointcarlo("view rasters/terrain.tif --out terrain.png")
    pointcarlo("view labelled --out labelled.png")

    options = "--steps 2 --batch-points 2000 --width 8 --spacing 1 --augment turn --workers 1"
    pointcarlo(f"train segment survey --out run {options}")
    pointcarlo("train segment survey --out run --resume")
    assert set(pc.load(folder / "run").classes) == {2, 5, 6}


def check_a_stand_in(folder):
    script = "import spconv.pytorch as spconv; print(spconv.SubMConv3d(2, 4, 3).weight.numel())"
    (folder / "script.py").write_text(script, encoding="utf-8")
    assert int(python(folder, "-m", "pointcarlo.dropin", "script.py")) == 2 * 4 * 27


if __name__ == "__main__":
    check_a_layer()
    with tempfile.TemporaryDirectory() as name:
        check_the_commands(Path(name))
        check_a_stand_in(Path(name))
    print("The smoke test passed.")
