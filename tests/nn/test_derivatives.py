"""Higher derivatives, `torch.func`, and tensors that change before the backward pass."""

from operator import attrgetter
from unittest import mock

import pytest
import torch
from torch.func import functional_call

import pointcarlo as pc
from pointcarlo.ops.runtime import slabs
from tests.nn.test_convolutions import each_layer, search
from tests.nn.test_positions import on_pairs_of
from tests.nn.test_query_radius import scaled_offsets
from tests.support import assert_near, random_clouds


def as_function(layer, near):
    """The layer as a function of the features, both sets of points and its parameters."""
    names = [name for name, _ in layer.named_parameters()]

    def convolve(features, source, query, *parameters):
        arguments = features, on_pairs_of(near, source, query)
        return functional_call(layer, dict(zip(names, parameters, strict=True)), arguments)

    features = torch.randn(len(near.source), layer.in_channels).to(near.source.points)
    inputs = features, near.source.points, near.query.points, *layer.parameters()
    return convolve, [tensor.detach().clone().requires_grad_() for tensor in inputs]


def force_loss(function, inputs):
    (forces,) = torch.autograd.grad(function(*inputs).square().sum(), inputs[1], create_graph=True)
    return forces.square().sum()


def small_slabs(values):
    return mock.patch.dict(slabs.SLAB_VALUES, cpu=values, cuda=values)


@each_layer
@pytest.mark.parametrize("fade", [False, True])
def test_gradgradcheck(real_device, make, fade):
    layer = make(2, weighting="average", fade=fade).to(real_device, torch.float64)
    function, inputs = as_function(layer, search(real_device, torch.float64, 12, 5))
    tolerance = 1e-12 if real_device.type == "cuda" else 0.0  # the reference's atomics
    with small_slabs(200):
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, nondet_tol=tolerance)


def test_third_derivatives():
    layer = pc.nn.BasisConv(2, 3, weighting="sum", fade=True).double()
    function, inputs = as_function(layer, search("cpu", torch.float64, 12, 5))
    assert torch.autograd.gradgradcheck(lambda *x: force_loss(function, x), inputs, fast_mode=True)


@each_layer
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), (torch.float16, 2e-2)])
def test_a_loss_on_forces_in_lower_precision(real_device, make, dtype, tolerance):
    function, inputs = as_function(make(3, fade=True).to(real_device), search(real_device))
    with torch.autocast(real_device.type, dtype, enabled=dtype is not None):
        grads = torch.autograd.grad(force_loss(function, inputs), inputs)
    wide = [tensor.detach().double().requires_grad_() for tensor in inputs]
    for grad, expected in zip(
        grads, torch.autograd.grad(force_loss(function, wide), wide), strict=True
    ):
        assert_near(grad, expected, tolerance)


@each_layer
@pytest.mark.parametrize("transposed", [False, True])
def test_second_derivatives_with_a_radius_for_each_query(real_device, make, transposed):
    """The layer is linear in the features, so its gradient's derivative is the layer again."""
    near, layer = scaled_offsets(real_device, transposed)[0], make(2, fade=True).to(real_device)
    features = torch.randn(len(near.source), 2, device=real_device, requires_grad=True)
    out = layer(features, near)
    grad_out = torch.zeros_like(out, requires_grad=True)
    (grad,) = torch.autograd.grad(out, features, grad_out, create_graph=True)
    assert_near(torch.autograd.grad(grad, grad_out, features.detach())[0], out)


@each_layer
@pytest.mark.parametrize(("sources", "queries"), [(4, 3), (0, 3), (4, 0)])
def test_no_pairs_give_zero_second_derivatives(make, sources, queries):
    near = pc.ops.radius_search(torch.rand(sources, 3), 1.0, torch.rand(queries, 3) + 9)
    function, inputs = as_function(make(2), near)
    assert not any(grad.any() for grad in torch.autograd.grad(force_loss(function, inputs), inputs))


def test_slabs_are_bounded_and_cover_every_row():
    splits = torch.tensor([0, 0, 3, 3, 3, 3, 3, 3, 40, 42, 44, 44])
    with small_slabs(50):
        parts = list(slabs.slabs(splits, None, 10))
    assert [row for part in parts for row in range(11)[part.rows]] == list(range(11))
    assert all(len(part.splits) - 2 + part.splits[-2] < 5 for part in parts)  # but for one row


def test_the_first_order_never_uses_the_formula():
    function, inputs = as_function(pc.nn.MCConv(2), search("cpu"))
    with mock.patch.object(slabs.Formula, "add_up") as add_up:
        torch.autograd.grad(function(*inputs).sum(), inputs, create_graph=True)
    add_up.assert_not_called()


@each_layer
def test_func_grad_and_vjp(real_device, make):
    function, inputs = as_function(make(2, fade=True).to(real_device), search(real_device))
    out = function(*inputs)
    expected = torch.autograd.grad(out, inputs, out.detach())
    every = tuple(range(len(inputs)))
    grads = torch.func.grad(lambda *x: function(*x).square().sum() / 2, every)(*inputs)
    with torch.no_grad():
        pulled = torch.func.vjp(function, *inputs)[1](out)
    for grad, same, wanted in zip(grads, pulled, expected, strict=True):
        assert_near(grad, wanted)
        assert_near(same, wanted)


def test_func_grad_of_grad_through_sampling_and_searching(kernel_device):
    layer, clouds = pc.nn.BasisConv(3, 2).to(kernel_device), random_clouds(12, 2, kernel_device)

    def pool(points):
        levels = pc.Hierarchy(pc.Clouds(points, clouds.batch), [0.3], relative=True)
        return layer(points, levels.neighbors(0, 1, 0.6))

    points = clouds.points.clone().requires_grad_()
    (expected,) = torch.autograd.grad(force_loss(lambda _, x: pool(x), [None, points]), points)
    forces = torch.func.grad(lambda points: pool(points).square().sum())
    twice = torch.func.grad(lambda points: forces(points).square().sum())
    assert_near(twice(clouds.points), expected)


def test_neighbors_work_on_after_a_transform(real_device):
    near, layer = search(real_device), pc.nn.MCConv(3, fade=True).to(real_device)
    features = torch.randn(24, 3, device=real_device, requires_grad=True)
    expected = torch.func.grad(lambda features: layer(features, near).sum())(features)
    assert_near(torch.autograd.grad(layer(features, near).sum(), features)[0], expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda function, x: torch.func.vmap(function)(x[None]),
        lambda function, x: torch.func.jvp(function, (x,), (x,)),
        lambda function, x: torch.func.jacrev(function)(x),
        lambda function, x: torch.func.functionalize(function)(x),
    ],
)
def test_other_transforms_are_refused(transform):
    points, layer = torch.rand(9, 3), pc.nn.MCConv(3)
    near = pc.ops.radius_search(points, 0.5)
    with pytest.raises(NotImplementedError, match=r"support torch\.func\.grad and vjp, but not"):
        transform(lambda features: layer(features, near), points)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "changed", ["features", "source.points", "query.points", "query.batch", "indices", "radius"]
)
def test_a_change_in_place_before_the_backward_pass(order, changed):
    near, layer = search("cpu"), pc.nn.BasisConv(3, 2)
    near.features = torch.randn(24, 3)
    loss = layer(near.features, near).square().sum()
    if order == 2:
        loss = torch.autograd.grad(loss, layer.basis, create_graph=True)[0].sum()
    attrgetter(changed)(near).mul_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
