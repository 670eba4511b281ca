"""Gradients to the positions, and the fade that makes the output continuous in them."""

import copy
from unittest import mock

import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops.conv import autograd
from pointcarlo.ops.mcconv import api as mcconv_api
from pointcarlo.ops.runtime import dispatch
from tests.nn.test_convolutions import each_layer, kernel_matrix, search
from tests.support import assert_near, pairs_of, random_clouds, using


def on_pairs_of(near, source, query):
    source = pc.Clouds(source, near.source.batch.to(source.device))
    query = pc.Clouds(query, near.query.batch.to(query.device))
    lists = near.row_splits.to(source.batch), near.indices.to(source.batch)
    radius = near.radius[: max(source.num_clouds, query.num_clouds)]
    return pc.Neighbors(*lists, source=source, query=query, radius=radius)


def position_gradients(layer, features, near, **to):
    points = [c.points.detach().to(**to).requires_grad_() for c in (near.source, near.query)]
    out = copy.deepcopy(layer).to(**to)(features.to(**to), on_pairs_of(near, *points))
    grad_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad(out, points, grad_out.to(out))


def assert_equals_reference(layer, features, near, tolerance=1e-5):
    results = position_gradients(layer, features, near, device=features.device)
    with using("reference"):
        expected = position_gradients(layer, features, near, device="cpu", dtype=torch.float64)
    for result, wanted in zip(results, expected, strict=True):
        assert wanted.any()
        assert_near(result, wanted, tolerance)


@each_layer
@pytest.mark.parametrize("fade", [False, True])
def test_equals_autograd_of_the_formula(device, make, fade):
    near, layer = search(device, sources=12, queries=5), make(3, fade=fade).to(device)
    features = torch.randn(12, 3, device=device)
    source, query = (c.points.clone().requires_grad_() for c in (near.source, near.query))
    expected = torch.zeros(5, layer.out_channels or 3, device=device)
    weights = pc.ops.pair_weights(near, layer.weighting)  # constants
    for (i, j), weight in zip(pairs_of(near), weights, strict=True):
        offset = (source[j] - query[i]) / near.radius[near.query.batch[i]].float()
        faded = weight * (1 - offset.square().sum()) ** 2 if fade else weight
        expected[i] += faded * kernel_matrix(layer, offset) @ features[j]
    out = layer(features, on_pairs_of(near, source, query))
    assert_near(out, expected)
    grad_out, inputs = torch.randn_like(out), [source, query, *layer.parameters()]
    grads = (torch.autograd.grad(result, inputs, grad_out) for result in (out, expected))
    for result, wanted in zip(*grads, strict=True):
        assert_near(result, wanted)


@each_layer
@pytest.mark.parametrize("channels", [1, 21])
def test_kernels_in_several_parts(kernel_device, make, channels, monkeypatch):
    monkeypatch.setattr(mcconv_api, "_MOST_REPEATED", 1)
    backend = dispatch.name_for(torch.empty(0, device=kernel_device))
    monkeypatch.setattr(dispatch.load("basisconv", backend), "SLAB_BYTES", 2048)
    near, layer = search(kernel_device, sources=14, queries=9), make(channels, fade=True)
    assert_equals_reference(layer, torch.randn(14, channels, device=kernel_device), near)


def test_32_bases_and_rows_of_several_tiles(kernel_device):
    source, query = random_clouds(40, 1, kernel_device), random_clouds(2, 1, kernel_device)
    near, layer = pc.ops.radius_search(source, 2.0, query), pc.nn.BasisConv(2, 3, bases=32)
    assert_equals_reference(layer, torch.randn(40, 2, device=kernel_device), near)


@each_layer
@pytest.mark.parametrize(("sources", "queries"), [(2500, 3), (3, 2500)])
def test_long_rows_in_either_direction(real_device, make, sources, queries):
    source, query = random_clouds(sources, 1, real_device), random_clouds(queries, 1, real_device)
    near, layer = pc.ops.radius_search(source, 2.5, query), make(4, weighting="average")
    assert_equals_reference(layer, torch.randn(sources, 4, device=real_device), near)


@each_layer
def test_under_autocast(real_device, make):
    near, layer = search(real_device), make(4, fade=True)
    with torch.autocast(real_device.type, torch.bfloat16):
        assert_equals_reference(layer, torch.randn(24, 4, device=real_device), near, 2e-2)


@each_layer
@pytest.mark.parametrize(("weighting", "fade"), [("sum", True), ("average", False)])
def test_gradcheck_through_a_hierarchy(real_device, make, weighting, fade):
    layer = make(2, weighting=weighting, fade=fade).to(real_device, torch.float64)
    points = torch.rand(12, 3, dtype=torch.float64, device=real_device, requires_grad=True)
    features = torch.randn(12, 2, dtype=torch.float64, device=real_device)

    def convolve(points):
        # The second level is the first in full, whatever priorities the moved points get.
        return layer(features, pc.Hierarchy(points, [1e-3]).neighbors(0, 1, 0.6))

    tolerance = 1e-12 if real_device.type == "cuda" else 0.0  # the reference's atomics
    assert torch.autograd.gradcheck(convolve, points, nondet_tol=tolerance)


@each_layer
def test_the_fade_removes_the_jump_at_the_edge(real_device, make):
    def jump(fade):
        torch.manual_seed(0)
        layer, outs = make(2, weighting="sum", fade=fade).to(real_device), []
        for distance in (0.999, 1.001):
            points = torch.tensor([[0, 0, 0], [distance, 0, 0]], device=real_device)
            outs.append(layer(torch.ones_like(points[:, :2]), pc.ops.radius_search(points, 1.0)))
        return (outs[0] - outs[1]).abs().max()

    assert jump(True) < 1e-4 * jump(False)


@each_layer
@pytest.mark.parametrize("fade", [False, True])
def test_zero_offsets_and_no_pairs(device, make, fade):
    points = torch.zeros(3, 3, device=device, requires_grad=True)
    layer, features = make(2, fade=fade).to(device), torch.randn(3, 2, device=device)
    for query in (points, points + 9):
        out = layer(features, pc.ops.radius_search(points, 1.0, query))
        assert torch.autograd.grad(out.sum(), points)[0].isfinite().all()


@each_layer
def test_constant_positions_cost_nothing(make):
    near, layer = search("cpu"), make(2)
    kind = autograd._KINDS["basis" if isinstance(layer, pc.nn.BasisConv) else "mc"]
    with mock.patch.object(kind, "pair_gradients") as pair_gradients:
        layer(torch.ones(24, 2, requires_grad=True), near).sum().backward()
    pair_gradients.assert_not_called()
