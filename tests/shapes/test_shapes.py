import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.catalogue.source import Source
from pointcarlo.model_file.config import Config, ShapeSetup
from pointcarlo.model_file.inputs import Inputs
from pointcarlo.shapes.batches import Augmentation, ShapeBatches
from pointcarlo.shapes.protocols import PROTOCOLS, seeded_generator
from pointcarlo.shapes.reader import ShapeReader
from pointcarlo.shapes.transforms import rotations
from tests import figures


def read(scan, count=5000, **options):
    return ShapeReader(count, **options).read(Source(scan), "")


def batches(scans, device="cpu", **augmentation):
    setup = ShapeSetup(200, True, False, (), ())
    return ShapeBatches(
        [read(scan) for scan in scans],
        Config("normals", "UNet", {}, setup, Inputs((), (), 1.0)),
        Augmentation(**augmentation),
        batch_points=1000,
        seed=0,
        device=torch.device(device),
    )


def test_a_mesh_is_sampled_by_area_with_its_faces_normals():
    shape = read(pc.io.Scan(figures.CUBE.points * [4, 1, 1] + 6e6, faces=figures.CUBE.faces))
    assert np.mean(shape.normals[:, 0] != 0) == pytest.approx(1 / 9, abs=0.015)
    heights = (shape.points * shape.normals).sum(axis=1)
    np.testing.assert_allclose(heights, np.where(shape.normals[:, 0], 0.5, 0.125), atol=1e-6)


def test_a_meshs_points_take_the_label_of_a_near_vertex():
    labels = {"label": (figures.CUBE.points[:, 0] > 0) + 1}
    mesh = pc.io.Scan(figures.CUBE.points, labels, faces=figures.CUBE.faces)
    shape = read(mesh, label_fields=("label",))
    clear = np.abs(shape.points[:, 0]) > 0.17
    np.testing.assert_array_equal(shape.labels[clear], (shape.points[clear, 0] > 0) + 1)


@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        (pc.io.Scan(np.full((2, 3), np.nan)), "no points"),
        (pc.io.Scan(np.eye(3), faces=[[0, 0, 1]]), "no area"),
        (pc.io.Scan(np.eye(3)), "no field 'nx'"),
        (pc.io.Scan(np.eye(3), dict.fromkeys(("nx", "ny", "nz"), np.zeros(3))), "all zero"),
    ],
)
def test_a_shape_that_cannot_serve_is_refused(scan, cause):
    with pytest.raises(ValueError, match=cause):
        read(scan, needs_normals=True)


@pytest.mark.parametrize("about", ["x", "y", "z", "any"])
def test_rotations_are_rotations_and_keep_their_axis(about):
    turns = rotations(about, 500, seeded_generator("cpu", 0))
    torch.testing.assert_close(turns @ turns.mT, torch.eye(3).expand_as(turns))
    torch.testing.assert_close(turns.det(), torch.ones(500))
    kept = turns.diagonal(dim1=1, dim2=2).mean(dim=0)
    assert kept.tolist() == pytest.approx([float(axis == about) for axis in "xyz"], abs=0.1)


def test_normals_stay_square_to_a_turned_and_stretched_plane(real_device):
    normal = np.array([1, 2, 2]) / 3
    points = figures.scan("ball").points
    fields = {name: np.full(200, v) for name, v in zip(("nx", "ny", "nz"), normal, strict=True)}
    plane = pc.io.Scan(points - np.outer(points @ normal, normal), fields)
    batch = batches([plane], real_device, rotate="any", stretch=1.0)[0]
    assert ((batch.points - batch.points[0]) * batch.targets).sum(dim=1).abs().max() < 1e-5
    assert batch.targets.norm(dim=1).sub(1).abs().max() < 1e-6


def test_batches_keep_to_the_budget_and_depend_on_the_step_alone(real_device):
    scans = [figures.scan("ball", size, size) for size in (1, 2, 50, 150, *range(300, 900, 100))]
    options = {"sampling": PROTOCOLS, "thinning": 0.5, "jitter": 0.01, "rotate": "z"}
    first, second = (batches(scans, real_device, **options) for _ in range(2))
    for step in range(8):
        batch = first[step]
        sizes = batch.cloud_ids.bincount(minlength=batch.num_clouds)
        assert 1 <= sizes.min() <= sizes.max() <= 200
        assert sizes.sum() <= 1000
        assert batch.features.isfinite().all()
    assert torch.equal(second[7].points, batch.points)


def test_without_augmentation_a_batch_holds_each_point_once():
    batch = batches([figures.scan("box", size=150)])[0]
    expected = read(figures.scan("box", size=150)).points
    assert sorted(batch.points.tolist()) == sorted(expected.tolist())
