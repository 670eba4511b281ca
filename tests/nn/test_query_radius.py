"""A radius for each query, and lists that were transposed from such."""

from functools import partial

import pytest
import torch

import pointcarlo as pc
from tests.nn.test_convolutions import LAYERS, each_layer, kernel_matrix
from tests.support import (
    assert_near,
    brute_force,
    output_and_gradients,
    pairs_of,
    random_clouds,
    using,
)


def with_own_radii(device, sources=9, queries=5):
    """The neighbours, whose points need gradients, and each pair's radius."""
    source, query = (random_clouds(count, 2, device) for count in (sources, queries))
    edges = torch.from_numpy(brute_force(source, 0.8, query)).nonzero().T.flip(0).to(device)
    source, query = (pc.Clouds(c.points.requires_grad_(), c.batch) for c in (source, query))
    radii = torch.rand(queries, device=device) + 0.6
    near = pc.Neighbors.from_edge_index(edges, source=source, query=query, query_radius=radii)
    return near, radii[edges[1]]


def scaled_offsets(device, transposed):
    near, radii = with_own_radii(device)
    if transposed:
        near, pairs = pc.ops.transpose_neighbors(near)
        radii = radii[pairs]
    return near, near.offsets() / radii[:, None]


def assert_equals_the_formula(layer, features, near, offsets):
    """In value, and in the gradients of all that needs one."""
    out, weights = layer(features, near), pc.ops.pair_weights(near, layer.weighting)
    if getattr(layer, "fade", False):
        weights = weights * (1 - offsets.square().sum(1)).relu() ** 2
    expected = torch.zeros_like(out)
    for (i, j), offset, weight in zip(pairs_of(near), offsets, weights, strict=True):
        expected[i] += weight * kernel_matrix(layer, offset) @ features[j]
    assert_near(out, expected)
    inputs = [features, near.source.points, near.query.points, *layer.parameters()]
    inputs, grad_out = [x for x in inputs if x.requires_grad], torch.randn_like(out)
    grads = (torch.autograd.grad(result, inputs, grad_out) for result in (out, expected))
    for result, wanted in zip(*grads, strict=True):
        assert_near(result, wanted)


@each_layer
@pytest.mark.parametrize("transposed", [False, True])
def test_layers_divide_each_pair_by_its_radius(device, make, transposed):
    (near, offsets), layer = scaled_offsets(device, transposed), make(2, fade=True).to(device)
    features = torch.randn(len(near.source), 2, device=device, requires_grad=True)
    assert_equals_the_formula(layer, features, near, offsets)


def test_the_tensor_core_kernel_on_a_transposed_list():
    with using("gpu") as device:
        near, layer = scaled_offsets(device, True)[0], pc.nn.MCConv(3).to(device)
        features = torch.randn(len(near.source), 3, device=device)
        assert_near(layer(features.half(), near), layer(features, near), 2e-3)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_density_is_that_of_the_scaled_offsets(device, transposed):
    near, offsets = scaled_offsets(device, transposed)
    gaussian = torch.distributions.Normal(0, 0.4)
    rows = offsets.detach().cpu().split(near.row_splits.diff().tolist())
    expected = [
        gaussian.log_prob(row[:, None] - row).sum(2).exp().mean(1) for row in rows if len(row)
    ]
    assert_near(pc.ops.neighbor_density(near, 0.4), torch.cat(expected))


@pytest.mark.parametrize("make", [*LAYERS.values(), partial(pc.nn.KPConv, out_channels=2)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("find", ["nearest", "cells"])
def test_layers_on_nearest_points_and_on_cells(real_device, make, transposed, find):
    clouds = random_clouds(14, 2, real_device)
    near = pc.ops.knn_search(clouds, 4) if find == "nearest" else pc.ops.grid_pool(clouds, 0.7)
    radii = near.query_radius[near.to_edge_index()[1]].float()
    if transposed:
        near, pairs = pc.ops.transpose_neighbors(near)
        radii = radii[pairs]
    layer = make(2).to(real_device)
    features = torch.randn(len(near.source), 2, device=real_device, requires_grad=True)
    assert_equals_the_formula(layer, features, near, near.offsets() / radii[:, None])


def test_long_rows_whose_pairs_have_their_own_radii(real_device):
    """Scaling each query's offsets by hand gives the same pairs with one radius."""
    offsets, radii = (
        torch.rand(1500, 3, device=real_device) / 2,
        torch.rand(1500, device=real_device) + 1,
    )
    origin, layer = offsets.new_zeros(1, 3), pc.nn.BasisConv(2, 3).to(real_device)
    own = pc.ops.radius_search(origin, radii, offsets * radii[:, None])
    features, results = torch.randn(1500, 2, device=real_device), []
    for near in (own, pc.ops.radius_search(origin, 1.0, offsets)):
        results.append(output_and_gradients(layer, features[:1], near))
        results[-1] += output_and_gradients(layer, features, pc.ops.transpose_neighbors(near)[0])
    for result, expected in zip(*results, strict=True):
        assert_near(result, expected)
