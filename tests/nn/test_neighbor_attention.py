import pytest
import torch
from torch.func import functional_call

import pointcarlo as pc
from tests.support import assert_near, output_and_gradients, random_clouds


def dense_attention(layer, features, near):
    """The docstring's formula, with a matrix of all points against all."""
    points, (sources, queries) = near.source.points, near.to_edge_index()
    offsets = (points[None] - points[:, None]) / near.query_radius[:, None, None].to(points)
    bias = torch.cat([offsets, offsets.square()], dim=2) @ layer.position
    mask = torch.full_like(bias, -torch.inf).index_put((queries, sources), bias[queries, sources])
    heads = (
        projection(features).unflatten(1, (layer.heads, -1)).transpose(0, 1)
        for projection in (layer.query, layer.key, layer.value)
    )
    mixed = torch.nn.functional.scaled_dot_product_attention(*heads, mask.permute(2, 0, 1))
    return layer.output(mixed.transpose(0, 1).flatten(1))


@pytest.mark.parametrize(("channels", "heads"), [(1, 1), (13, 1), (100, 4)])
@pytest.mark.parametrize("search", ["radius", "nearest"])
def test_values_and_gradients_equal_dense_attention(real_device, channels, heads, search):
    """Clouds of 5 and 40 points, in mixed order."""
    points = torch.rand(45, 3, device=real_device, requires_grad=True)
    clouds = pc.Clouds(points, (torch.randperm(45, device=real_device) < 5).long())
    near = (
        pc.ops.knn_search(clouds, 16) if search == "nearest" else pc.ops.radius_search(clouds, 0.5)
    )
    layer = pc.nn.NeighborAttention(channels, heads=heads).to(real_device)
    features = torch.randn(45, channels, device=real_device, requires_grad=True)
    inputs, grad = [features, points, *layer.parameters()], torch.randn_like(features)
    ours, dense = (
        [out, *torch.autograd.grad(out, inputs, grad)]
        for out in (layer(features, near), dense_attention(layer, features, near))
    )
    for result, wanted in zip(ours, dense, strict=True):
        assert_near(result, wanted, 1e-4)


def test_second_derivatives_of_features_positions_and_parameters(real_device):
    layer = pc.nn.NeighborAttention(4, heads=2).to(real_device, torch.float64)
    points, features = (torch.rand(9, n, dtype=torch.float64, device=real_device) for n in (3, 4))
    parameters = dict(layer.named_parameters())

    def function(features, points, *values):
        near = pc.ops.radius_search(points, 0.6)
        return functional_call(layer, dict(zip(parameters, values, strict=True)), (features, near))

    inputs = [features.requires_grad_(), points.requires_grad_(), *parameters.values()]
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    expected = torch.autograd.grad(function(*inputs).sum(), points)[0]
    assert_near(torch.func.grad(lambda *x: function(*x).sum(), 1)(*inputs), expected, 1e-12)


def test_the_same_output_at_twice_the_scale_and_far_from_the_origin(real_device):
    layer, features = pc.nn.NeighborAttention(8).to(real_device), torch.randn(50, 8).to(real_device)
    points = torch.rand(50, 3, dtype=torch.float64, device=real_device)
    moved = points * 2 + points.new_tensor([650_000, 6_860_000, 0])
    expected = layer(features, pc.ops.radius_search(points, 0.4))
    assert_near(layer(features, pc.ops.radius_search(moved, 0.8)), expected)


@pytest.mark.parametrize("count", [0, 3])
def test_points_without_neighbours_give_zero(real_device, count):
    layer, points = pc.nn.NeighborAttention(8).to(real_device), torch.rand(count, 3).to(real_device)
    nothing = torch.zeros(2, 0, dtype=torch.int64, device=real_device)
    near = pc.Neighbors.from_edge_index(nothing, source=points, query=points, radius=1)
    out, *grads = output_and_gradients(layer, points.new_ones(count, 8), near)
    assert out.shape == (count, 8)
    assert not any(result.any() for result in (out, *grads))


def test_halves_and_autocast(real_device):
    layer, features = (
        pc.nn.NeighborAttention(16).to(real_device),
        torch.randn(60, 16).to(real_device),
    )
    near = pc.ops.knn_search(random_clouds(60, 2, real_device), 8)
    expected = output_and_gradients(layer, features, near)
    with torch.autocast(real_device.type, torch.bfloat16):
        out = layer(features, near)
    assert out.dtype == torch.bfloat16
    assert_near(out, expected[0], 2e-2)
    halves = output_and_gradients(layer, features.half(), near)
    assert halves[0].dtype == torch.float16
    for result, wanted in zip(halves, expected, strict=True):
        assert_near(result, wanted, 5e-3)


def test_it_compiles_once_for_all_sizes(real_device):
    torch.compiler.reset()
    layer = pc.nn.NeighborAttention(8).to(real_device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (100, 137):
        near = pc.ops.knn_search(random_clouds(count, 2, real_device), 9)
        features = torch.randn(count, 8, device=real_device)
        with torch.compiler.set_stance("default" if count == 100 else "fail_on_recompile"):
            results = output_and_gradients(compiled, features, near)
        for result, wanted in zip(
            results, output_and_gradients(layer, features, near), strict=True
        ):
            assert_near(result, wanted)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"heads must divide the 6 channels .* but it is 4"):
        pc.nn.NeighborAttention(6)
    with pytest.raises(ValueError, match="heads must be at least 1"):
        pc.nn.NeighborAttention(6, heads=0)
    points = torch.rand(9, 3)
    with pytest.raises(ValueError, match="one cloud, but it has 4 queries and 9 sources"):
        pc.nn.NeighborAttention(4)(torch.ones(9, 4), pc.ops.knn_search(points, 3, points[:4]))


def test_another_cloud_of_the_same_size_is_refused(real_device):
    points, layer = torch.rand(9, 3, device=real_device), pc.nn.NeighborAttention(4).to(real_device)
    assert layer(points.new_ones(9, 4), pc.ops.knn_search(points, 3, points.clone())).shape[0] == 9
    with pytest.raises(ValueError, match="but their coordinates differ"):
        layer(points.new_ones(9, 4), pc.ops.knn_search(points, 3, points + 1))
