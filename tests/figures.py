"""Folders of small simulated shapes, and one model for each task trained on them."""

import numpy as np

import pointcarlo as pc
from tests import trained

QUICK = {"width": 4, "steps": 2, "points": 128, "batch_points": 512, "device": "cpu"}
CUBE = pc.io.Scan(
    np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]),
    faces=np.array(
        [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    )[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3),
)


def scan(kind, seed=0, size=200):
    """A "box" has the parts 1 and 64, left and right; any other kind is a ball with 1 and 2."""
    directions = np.random.default_rng(seed).normal(size=(size, 3))
    points = normals = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    labels = np.where(points[:, 2] > 0, 2, 1)
    if kind == "box":
        points = points / np.abs(points).max(axis=1, keepdims=True)
        normals, labels = np.trunc(points), np.where(points[:, 0] > 0, 64, 1)
    fields = dict(zip(("nx", "ny", "nz"), normals.T, strict=True))
    return pc.io.Scan(points, {**fields, "label": labels.astype(np.uint8)})


def write_folder(folder, kinds=("ball", "box"), train=4, test=2):
    """Shapes differ in their number of points."""
    for kind in kinds:
        for seed in range(train + test):
            split = "train" if seed < train else "test"
            pc.io.write(folder / kind / split / f"{seed}.ply", scan(kind, seed, 100 + 40 * seed))
    return folder


@trained.once
def model(task):
    """Of two levels, since a step's time goes by the number of layers."""
    options = QUICK | {"width": 8, "steps": 50, "batch_points": 800, "learning_rate": 0.02}
    options["network"] = "Encoder" if task == "classify" else "UNet"
    options["arguments"] = {"spacings": [0.1, 0.25]}
    return trained.train(task, lambda folder: write_folder(folder / "data"), **options)


def same_weights(first, second):
    weights = second.network.state_dict()
    return all(t.equal(weights[name]) for name, t in first.network.state_dict().items())
