import re

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import pointcarlo as pc
from examples import (
    attention_unet,
    canopy_height,
    classify_shapes,
    kpconv_unet,
    pointnet2,
    thin_scan,
)
from tests import village


def test_the_classifier_learns_and_carries_over_to_uneven_shapes(capsys):
    classify_shapes.main(["--steps", "60", "--device", "cpu"])
    even, uneven = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert even >= 90
    assert uneven >= 70  # chance is 33


def test_pointnet2_learns_to_tell_balls_from_pillars(tmp_path, capsys):
    for kind, height in (("ball", 1), ("box", 2)):
        for number in range(50):
            path = tmp_path / kind / ("train" if number < 40 else "test") / f"{number}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, classify_shapes.random_shape(kind, uneven=False).numpy() * [1, 1, height])
    options = ["--epochs", "5", "--batch-size", "9", "--points", "64", "--device", "cpu"]
    pointnet2.main([str(tmp_path), *options])
    accuracy = re.search(r"test accuracy: ([\d.]+)% of 20 shapes", capsys.readouterr().out)[1]
    assert float(accuracy) >= 90


def test_thinning_spaces_the_points_and_keeps_their_fields(tmp_path):
    scan = village.scan()
    scan.points += [650_000, 6_800_000, 0]
    scan.points[5] = np.nan
    scan.fields["row"] = np.arange(len(scan), dtype=np.int32)
    source = village.write(tmp_path / "a.ply", scan)
    thin_scan.main([str(source), str(tmp_path / "b.ply"), "--spacing", "2"])
    thinned = pc.io.read(tmp_path / "b.ply")
    assert np.array_equal(thinned.points, scan.points[thinned.fields["row"]])
    tree = KDTree(thinned.points)
    assert tree.query(thinned.points, k=2)[0][:, 1].min() >= 2
    assert tree.query(np.delete(scan.points, 5, axis=0))[0].max() < 2


def test_the_canopy_gives_the_simulated_trees_cover_and_height(tmp_path, capsys):
    scan = village.scan()
    source = village.write(tmp_path / "a.laz", scan)
    village.model().save(tmp_path / "model")
    options = ["--model", str(tmp_path / "model"), "--resolution", "1"]
    canopy_height.main([str(source), str(tmp_path / "out"), *options])
    cover, tallest = map(float, re.findall(r"[\d.]+", capsys.readouterr().out))
    ground, trees = (scan.points[scan.fields["classification"] == code] for code in (2, 5))
    heights = trees[:, 2] - ground[KDTree(ground[:, :2]).query(trees[:, :2])[1], 2]
    covered = len(np.unique(trees[heights >= 3, :2] // 1, axis=0)) / 40**2
    assert cover / 100 == pytest.approx(covered, abs=0.05)
    assert tallest == pytest.approx(heights.max(), abs=0.5)


@pytest.mark.parametrize("network", [kpconv_unet.KPConvUNet, attention_unet.AttentionUNet])
def test_a_plugin_learns_to_label_another_scan(network, tmp_path):
    model = village.train(network=network.__name__, levels=2, steps=25)
    scores = pc.evaluate(village.write(tmp_path / "a.laz", village.scan(5)), model=model)
    assert scores.iou[2] > 0.9
    assert scores.iou[5] > 0.6
    clouds = pc.Clouds(10 * torch.rand(300, 3))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model.network.train()(torch.rand(300, model._config.inputs.channels), clouds)
    outputs.float().square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in model.network.parameters())
