import pickle

import pytest
import torch

import pointcarlo as pc
from tests.support import assert_near, needs_gpu, random_clouds

POINTS = torch.arange(12.0).view(4, 3)


def test_constructors_agree():
    listed = pc.Clouds.from_list([POINTS[:1], POINTS[:0], POINTS[1:], POINTS[:0]])
    split = pc.Clouds.from_row_splits(POINTS, torch.tensor([0, 1, 1, 4, 4]))
    direct = pc.Clouds(POINTS, torch.tensor([0, 2, 2, 2], dtype=torch.int32), num_clouds=4)
    for clouds in (listed, split, direct):
        assert (len(clouds), clouds.num_clouds, clouds.batch.tolist()) == (4, 4, [0, 2, 2, 2])
        assert clouds.batch.dtype == torch.int64
        assert torch.equal(clouds.points, POINTS)


def test_no_points_and_no_clouds():
    assert pc.Clouds(POINTS[:0]).num_clouds == 1
    assert pc.Clouds.from_list([]).num_clouds == 0


def test_conversion_and_pickling():
    clouds = pickle.loads(pickle.dumps(pc.Clouds(POINTS).to(torch.float64)))
    assert clouds.points.dtype == torch.float64
    assert len(pc.ops.radius_search(clouds, 6.0).indices) == 10
    with pytest.raises(TypeError, match="points"):
        clouds.to(torch.float16)


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("row", [3, 150, 199])
def test_the_first_bad_row_is_named(real_device, bad, row):
    points = torch.rand(200, 3, device=real_device)
    points[[row, 199], 1] = bad
    with pytest.raises(ValueError, match=f"points must be finite, but row {row} "):
        pc.Clouds(points)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: pc.Clouds([[0.0, 0.0, 0.0]]), TypeError, "points must be a Tensor"),
        (lambda: pc.Clouds(POINTS.long()), TypeError, "points must be float32 or float64"),
        (lambda: pc.Clouds(POINTS.T), ValueError, r"points must have shape \[N, 3\]"),
        (lambda: pc.Clouds(POINTS.to("meta")), ValueError, "points must be on"),
        (lambda: pc.Clouds(POINTS, torch.zeros(4)), TypeError, "batch"),
        (lambda: pc.Clouds(POINTS, torch.zeros(3).long()), ValueError, "batch must have shape"),
        (lambda: pc.Clouds(POINTS, torch.tensor([0, -1, 0, 0])), ValueError, "batch.*negative"),
        (lambda: pc.Clouds(POINTS, torch.arange(4), num_clouds=3), ValueError, "num_clouds is 3"),
        (lambda: pc.Clouds(POINTS, torch.arange(4) * 10**12), ValueError, "batch.*limit"),
        (lambda: pc.Clouds.from_list([POINTS, POINTS.double()]), TypeError, r"clouds\[1\]"),
        (
            lambda: pc.Clouds.from_row_splits(POINTS, torch.tensor([0, 3, 2, 4])),
            ValueError,
            "row_splits must never decrease, but does at position 2",
        ),
    ],
)
def test_bad_clouds(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_neighbors_from_elsewhere_drive_a_layer(kernel_device):
    clouds = random_clouds(40, 2, kernel_device)
    found = pc.ops.radius_search(clouds, 0.4, relative=True)
    rebuilt = pc.Neighbors(
        found.row_splits, found.indices.long(), source=clouds, query=clouds, radius=found.radius
    )
    layer, features = pc.nn.MCConv(3).to(kernel_device), torch.randn(40, 3, device=kernel_device)
    assert_near(layer(features, rebuilt), layer(features, found), 1e-6)


@pytest.mark.parametrize(
    ("splits", "indices", "radius", "words"),
    [
        ([0, 1, 1, 1, 2], [0, 4], 1.0, "indices holds 4"),
        ([0, 1, 1, 1, 2], [-1, 0], 1.0, "indices holds -1"),
        ([0, 1, 2], [0, 1], 1.0, "row_splits must have shape"),
        ([0, 1, 1, 1, 3], [0, 1], 1.0, "row_splits must end at 2"),
        ([0, 1, 1, 1, 2], [0, 1], torch.zeros(1), "radius must be positive"),
    ],
)
def test_bad_neighbors(splits, indices, radius, words):
    clouds = pc.Clouds(POINTS)
    with pytest.raises(ValueError, match=words):
        pc.Neighbors(
            torch.tensor(splits), torch.tensor(indices), source=clouds, query=clouds, radius=radius
        )


@needs_gpu
def test_tensors_on_two_devices():
    here, there = pc.Clouds(POINTS), pc.Clouds(POINTS).to("cuda")
    with pytest.raises(ValueError, match="batch is on cpu"):
        pc.Clouds(there.points, here.batch)
    with pytest.raises(ValueError, match="query is on cpu"):
        pc.ops.radius_search(there, 1.0, here)
    with pytest.raises(ValueError, match="features is on cpu"):
        pc.nn.MCConv(3)(POINTS, pc.ops.radius_search(there, 1.0))
    with pytest.raises(ValueError, match="the layer is on cpu"):
        pc.nn.MCConv(3)(there.points, pc.ops.radius_search(there, 1.0))
    with pytest.raises(ValueError, match="row_splits is on cpu"):
        pc.ops.reduce_subarrays_sum(there.points, torch.tensor([0, 4]))
