"""Arrays and neighbour lists from and to NumPy, DLPack, PyTorch Geometric and Open3D."""

import numpy as np
import pytest
import torch

import pointcarlo as pc
from tests.support import assert_near, assert_pairs, brute_force, needs_gpu, random_clouds


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def from_library(module, function):
    return lambda array: getattr(pytest.importorskip(module), function)(array)


CONVERSIONS = {
    "numpy": np.array,
    "read-only": read_only,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "dlpack": OnlyDLPack,
    "tensorflow": from_library("tensorflow", "constant"),
    "paddle": from_library("paddle", "to_tensor"),
}


def every_operator(convert):
    rng = np.random.default_rng(0)
    points, values = (convert(rng.random((40, 3), np.float32)) for _ in range(2))
    splits, batch = convert(np.array([0, 15, 15, 40])), convert(np.arange(40) % 2)
    order = convert(rng.permutation(40))
    clouds = pc.Clouds(points, batch)
    near = pc.Neighbors(splits, order, source=clouds, query=pc.Clouds(clouds.points[:3]), radius=1)
    return [
        *pc.ops.bounding_boxes(pc.Clouds.from_row_splits(points, splits)),
        pc.ops.grid_sort(pc.Clouds.from_list([points, values]), 0.3).order,
        pc.ops.radius_search(points, 0.3, values).row_splits,
        pc.ops.poisson_sample(clouds, 0.3, priority=order),
        pc.Hierarchy(points, [0.3])[1].points,
        pc.ops.neighbor_density(near),
        pc.ops.reduce_subarrays_sum(values, splits),
        pc.ops.invert_permutation(order),
        pc.ops.cross(points, values),
        pc.ops.radius_search(points, convert(rng.uniform(0.2, 0.3, 40))).row_splits,
        pc.Neighbors(splits, order, source=points, query=near.query, radius=1).offsets(),
        pc.ops.knn_search(points, 3, values).indices,
        pc.ops.farthest_sample(points, 5),
        pc.ops.grid_pool(points, 0.3).query.points,
        pc.ops.reduce_subarrays(values, splits, "max"),
        pc.ops.softmax_subarrays(values, splits),
        pc.ops.aggregate(values, near, "mean"),
        pc.ops.interpolate(values, points, values),
    ]


def assert_as_for_tensors(convert):
    for result, expected in zip(every_operator(convert), every_operator(torch.tensor), strict=True):
        assert (type(result), result.dtype) == (torch.Tensor, expected.dtype)
        assert_near(result, expected)


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_other_arrays_give_what_tensors_give(convert):
    assert_as_for_tensors(convert)


def test_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        assert_as_for_tensors(jax.numpy.asarray)


@needs_gpu
def test_cupy_stays_on_the_gpu():
    cupy = pytest.importorskip("cupy")
    assert_as_for_tensors(cupy.asarray)
    assert pc.ops.poisson_sample(cupy.zeros((2, 3)), 1.0).is_cuda


def test_an_array_of_text_is_refused():
    with pytest.raises(TypeError, match="points cannot be read as a tensor"):
        pc.Clouds(np.array([["a", "b", "c"]]))


def test_edge_index_there_and_back(real_device):
    source, query = random_clouds(50, 2, real_device), random_clouds(20, 3, real_device)
    edges = pc.ops.radius_search(source, 0.4, query).to_edge_index()
    expected = brute_force(source, 0.4, query)
    assert edges.dtype == torch.int64
    assert sorted(edges.flip(0).T.tolist()) == np.argwhere(expected).tolist()
    shuffled = edges[:, torch.randperm(edges.shape[1])]
    back = pc.Neighbors.from_edge_index(shuffled, source=source, query=query, radius=0.4)
    assert_pairs(back, expected)


def test_an_edge_that_repeats_counts_each_time():
    clouds, layer = random_clouds(2), pc.nn.MCConv(1, weighting="sum")
    grads = []
    for repeats in (1, 500):
        edges, features = torch.tensor([[0], [1]]).repeat(1, repeats), torch.ones(2, 1)
        near = pc.Neighbors.from_edge_index(edges, source=clouds, query=clouds, radius=2)
        grads += torch.autograd.grad(layer(features.requires_grad_(), near).sum(), features)
    assert_near(grads[1], 500 * grads[0])


@pytest.mark.parametrize(
    ("edges", "message"),
    [([[0, 1]], r"edge_index must have shape \[2, E\]"), ([[0], [5]], r"edge_index\[1\] holds 5")],
)
def test_bad_edges(edges, message):
    clouds = random_clouds(5)
    with pytest.raises(ValueError, match=message):
        pc.Neighbors.from_edge_index(torch.tensor(edges), source=clouds, query=clouds, radius=1)


def test_edges_feed_a_pytorch_geometric_layer(real_device):
    geometric = pytest.importorskip("torch_geometric.nn")
    source, query = random_clouds(50, 2, real_device), random_clouds(20, 2, real_device)
    edges = pc.ops.radius_search(source, 0.4, query).to_edge_index()
    layer = geometric.PointNetConv(add_self_loops=False, aggr="sum")
    offsets = layer((None, None), (source.points, query.points), edges)
    near = torch.from_numpy(brute_force(source, 0.4, query)).to(source.points)
    assert_near(offsets, near @ source.points - near.sum(1, keepdim=True) * query.points)


def test_open3d_finds_the_same_pairs_and_sums():
    # Its operators raise a bare Exception beside another torch than the one they were built for.
    open3d = pytest.importorskip("open3d.ml.torch", exc_type=Exception)
    points, queries = torch.rand(500, 3), torch.rand(200, 3)
    splits, query_splits = torch.tensor([0, 300, 500]), torch.tensor([0, 120, 200])
    source = pc.Clouds.from_row_splits(points, splits)
    query = pc.Clouds.from_row_splits(queries, query_splits)
    found = open3d.layers.FixedRadiusSearch()(points, queries, 0.2, splits, query_splits)
    lists = found.neighbors_row_splits, found.neighbors_index
    theirs = pc.Neighbors(*lists, source=source, query=query, radius=0.2)
    ours = pc.ops.radius_search(source, 0.2, query)
    assert sorted(ours.to_edge_index().T.tolist()) == sorted(theirs.to_edge_index().T.tolist())

    values = torch.randn(500)[ours.indices]
    expected = open3d.ops.reduce_subarrays_sum(values, ours.row_splits)
    assert_near(pc.ops.reduce_subarrays_sum(values, ours.row_splits), expected)
