"""A radius for each query, and lists that were transposed from such."""

import pytest
import torch

import pointcarlo as pc
from tests.nn.test_convolutions import each_layer, kernel_matrix
from tests.support import assert_near, brute_force, pairs_of, random_clouds, using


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


@each_layer
@pytest.mark.parametrize("transposed", [False, True])
def test_layers_divide_each_pair_by_its_radius(device, make, transposed):
    (near, offsets), layer = scaled_offsets(device, transposed), make(2, fade=True).to(device)
    features = torch.randn(len(near.source), 2, device=device, requires_grad=True)
    out = layer(features, near)
    expected = torch.zeros_like(out)
    weights = pc.ops.pair_weights(near, layer.weighting)
    weights = weights * (1 - offsets.square().sum(1)).relu() ** 2
    for (i, j), offset, weight in zip(pairs_of(near), offsets, weights, strict=True):
        expected[i] += weight * kernel_matrix(layer, offset) @ features[j]
    assert_near(out, expected)
    inputs = [features, near.source.points, near.query.points, *layer.parameters()]
    grad_out = torch.randn_like(out)
    grads = (torch.autograd.grad(result, inputs, grad_out) for result in (out, expected))
    for result, wanted in zip(*grads, strict=True):
        assert_near(result, wanted)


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
