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


def on_a_line(**radius):
    """Queries 0 and 1 both reach source 0; cloud 1 has no queries."""
    source = pc.Clouds(POINTS / 100, torch.tensor([0, 0, 1, 2]))
    query = pc.Clouds(POINTS[:3] / 50, torch.tensor([0, 0, 2]))
    lists = torch.tensor([0, 2, 3, 4]), torch.tensor([0, 1, 0, 3])
    return pc.Neighbors(*lists, source=source, query=query, **radius)


def test_radii_by_cloud_and_by_query():
    near = on_a_line(radius=torch.tensor([2.0, 3.0, 4.0]))
    assert near.query_radius.tolist() == [2, 2, 4]
    near = on_a_line(query_radius=torch.tensor([0.5, 0.25, 4.0], requires_grad=True))
    for copy in (near, near.to("cpu"), pickle.loads(pickle.dumps(near))):
        assert (copy.radius.tolist(), copy.query_radius.tolist()) == ([0.5, 1, 4], [0.5, 0.25, 4])
    assert not near.query_radius.requires_grad


def test_a_pair_keeps_its_radius_when_transposed():
    near = on_a_line(query_radius=torch.tensor([0.5, 0.25, 4.0]))
    transposed = pc.ops.transpose_neighbors(near)[0]
    assert transposed.radius.tolist() == [0.5, 1, 4]
    with pytest.raises(ValueError, match=r"query_radius is not defined.* row 0 "):
        transposed.query_radius  # noqa: B018
    assert pc.ops.transpose_neighbors(transposed)[0].query_radius.tolist() == [0.5, 0.25, 4]
    alike = pc.ops.transpose_neighbors(on_a_line(query_radius=torch.tensor([0.5, 0.5, 4.0])))[0]
    assert alike.query_radius.tolist() == [0.5, 0.5, 1, 4]


@pytest.mark.parametrize(
    ("radius", "words"),
    [
        ({}, "needs a radius or a query_radius"),
        ({"query_radius": torch.ones(4)}, r"query_radius must have shape \[3\]"),
        ({"query_radius": torch.tensor([1, 0.0, 1])}, "query_radius must be positive.*row 1"),
        ({"query_radius": torch.tensor([1, 1, torch.nan])}, "query_radius must be pos.*row 2"),
        ({"query_radius": 1.0}, "query_radius must be a Tensor"),
    ],
)
def test_bad_query_radius(radius, words):
    with pytest.raises((TypeError, ValueError), match=words):
        on_a_line(**radius)


def test_offsets_of_bare_points_and_their_derivatives(real_device):
    source, query = (torch.rand(n, 3, dtype=torch.float64, device=real_device) for n in (4, 2))
    edges = torch.tensor([[3, 0, 3], [0, 1, 1]], device=real_device)

    def offsets(source, query):
        return pc.Neighbors.from_edge_index(edges, source=source, query=query, radius=2).offsets()

    assert torch.equal(offsets(source, query), source[edges[0]] - query[edges[1]])
    inputs = source.requires_grad_(), query.requires_grad_()
    assert torch.autograd.gradgradcheck(lambda *points: offsets(*points) ** 3, inputs)


def test_pairs_far_outside_the_radius_warn_and_work(recwarn):
    on_a_line(radius=0.1)  # 1.22 radii
    assert not recwarn
    for radius in ({"radius": 0.01}, {"query_radius": torch.tensor([1, 0.01, 1])}):
        with pytest.warns(UserWarning, match=r"12\.2 times the radius"):
            near = on_a_line(**radius)
        assert pc.nn.MCConv(3)(POINTS, near).isfinite().all()


@needs_gpu
def test_pinning_in_a_loader_and_moving_without_a_wait():
    clouds = random_clouds(40, 2)
    near = pc.ops.radius_search(clouds, 0.4)
    ((pinned_clouds, pinned),) = torch.utils.data.DataLoader(
        [(clouds, near)], None, pin_memory=True
    )
    tensors = pinned_clouds.points, pinned_clouds.batch, pinned.indices, pinned.source.points
    assert all(tensor.is_pinned() for tensor in tensors)
    assert torch.equal(pinned.to("cuda", non_blocking=True).offsets().cpu(), near.offsets())
