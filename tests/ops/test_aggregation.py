from functools import partial
from math import inf, nan

import pytest
import torch

import pointcarlo as pc
from tests.ops.rows import (
    REDUCTIONS,
    assert_equals_exact,
    leaves,
    looped_aggregate,
    random_lists,
    splits_for,
    with_gradients,
)

LENGTHS = [0, 3, 10, 0, 1, 6]


def assert_equals_loop(near, reduce, inputs, tolerance=1e-5):
    def ours(features, weights=None):
        return pc.ops.aggregate(features, near, reduce, weights=weights)

    assert_equals_exact(
        ours, partial(looped_aggregate, near=near, reduce=reduce), inputs, tolerance
    )


@pytest.mark.parametrize(
    ("reduce", "channels", "groups"),
    [
        *((reduce, 16, None) for reduce in REDUCTIONS),
        ("sum", 1, ()),
        ("max", 3, ()),
        ("mean", 13, (13,)),
        ("min", 100, (5,)),
        ("sum", 100, (5,)),
        ("max", 64, (4,)),
    ],
)
def test_values_and_gradients_equal_a_loop(device, reduce, channels, groups):
    shapes = [(7, channels)] if groups is None else [(7, channels), (20, *groups)]
    assert_equals_loop(random_lists(LENGTHS, 7, device), reduce, leaves(*shapes, device=device))


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_groups_wider_than_a_tile(kernel_device, reduce):
    near = random_lists([2, 1], 3, kernel_device)
    assert_equals_loop(near, reduce, leaves((3, 2200), (3, 2), device=kernel_device))


@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 1e-2)])
def test_halves_with_float32_weights(kernel_device, reduce, dtype, tolerance):
    features, weights = leaves((7, 16), (20,), device=kernel_device)
    near = random_lists(LENGTHS, 7, kernel_device)
    assert_equals_loop(near, reduce, [features.to(dtype), weights], tolerance)


def test_extremes_of_ties_negative_numbers_infinities_and_nan(device):
    features = torch.tensor([[-3], [-1], [-1], [-inf], [nan], [inf]], device=device)
    indices = torch.tensor([0, 2, 1, 2, 3, 3, 0, 4, 5, 4], device=device)
    points = torch.zeros(6, 3, device=device)
    splits = splits_for([4, 2, 4, 0], device)
    near = pc.Neighbors(splits, indices, source=points, query=points[:4], radius=1)
    for reduce, expected in (("min", [-3, -inf, nan, 0]), ("max", [-1, -inf, nan, 0])):
        out = pc.ops.aggregate(features.requires_grad_(), near, reduce)
        torch.testing.assert_close(out.cpu()[:, 0], torch.tensor(expected), equal_nan=True)
    out.backward(torch.tensor([[1], [2], [3], [nan]], device=device))
    assert features.grad[:, 0].tolist() == [0, 0, 1, 2, 3, 0]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_long_rows_in_both_lists(real_device, reduce):
    near = random_lists([2, 3000, 0, 1030], 3, real_device)
    features, weights = leaves((3, 16), (4032, 2), device=real_device)
    assert_equals_loop(near, reduce, [features, weights])
    assert_equals_loop(near, reduce, [features])


def test_the_mean_of_70000_halves_is_finite(real_device):
    near = random_lists([70_000, 0], 100, real_device)
    features = torch.full((100, 16), 3.0, dtype=torch.float16, device=real_device)
    out, grad = with_gradients(lambda x: pc.ops.aggregate(x, near, "mean"), [features])
    assert out.tolist() == [[3] * 16, [0] * 16]
    assert grad.isfinite().all()


@pytest.mark.parametrize(
    ("lengths", "sources", "channels"), [([], 0, 3), ([0, 0], 0, 3), ([], 2, 3), ([2], 2, 0)]
)
def test_nothing_to_aggregate(device, lengths, sources, channels):
    near = random_lists(lengths, sources, device)
    inputs = leaves((sources, channels), (sum(lengths),), device=device)
    for reduce in REDUCTIONS:
        out = pc.ops.aggregate(inputs[0], near, reduce, weights=inputs[1])
        assert torch.equal(out.cpu(), torch.zeros(len(lengths), channels))
        for grad, like in zip(torch.autograd.grad(out.sum(), inputs), inputs, strict=True):
            assert torch.equal(grad, torch.zeros_like(like))


def test_arrays_and_weights_of_another_type():
    near, features, weights = random_lists(LENGTHS, 7), torch.randn(7, 3), torch.randn(20)
    out = pc.ops.aggregate(features.numpy(), near, weights=weights.double().numpy())
    assert torch.equal(out, pc.ops.aggregate(features, near, weights=weights))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"features": torch.ones(6, 4)}, ValueError, r"features must have shape \[7, C\]"),
        ({"features": torch.ones(7, 4).long()}, TypeError, "features must be float16"),
        ({"neighbors": torch.ones(2, 20)}, TypeError, "neighbors must be a Neighbors"),
        ({"reduce": "add"}, ValueError, "reduce must be"),
        ({"weights": torch.ones(19)}, ValueError, r"weights must have shape \[20\]"),
        ({"weights": torch.ones(20, 2, 2)}, ValueError, r"weights must have shape \[20, G\]"),
        ({"weights": torch.ones(20, 3)}, ValueError, "3 groups, which do not divide 4 channels"),
        ({"weights": torch.ones(20, 0)}, ValueError, "0 groups"),
    ],
)
def test_bad_arguments(change, error, words):
    arguments = {"features": torch.ones(7, 4), "neighbors": random_lists(LENGTHS, 7)}
    with pytest.raises(error, match=words):
        pc.ops.aggregate(**arguments | change)
