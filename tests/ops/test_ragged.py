"""`reduce_subarrays` and `softmax_subarrays`."""

from functools import partial
from itertools import pairwise
from math import inf, nan

import pytest
import torch

import pointcarlo as pc
from tests.ops.rows import REDUCTIONS, assert_equals_exact, leaves, looped_reduction, splits_for
from tests.support import assert_near

LENGTHS = [0, 3, 21, 0, 1, 9, 0]


def looped_softmax(values, splits):
    return torch.cat([values[a:b].softmax(0) for a, b in pairwise(splits.tolist())])


def assert_same(result, expected):
    torch.testing.assert_close(result.cpu(), torch.tensor(expected), equal_nan=True)


@pytest.mark.parametrize("reduce", ["mean", "max", "min"])
@pytest.mark.parametrize("trailing", [(), (3,), (2, 50)])
def test_reductions_and_gradients_equal_a_loop(device, reduce, trailing):
    """Whole numbers tie often, and torch gives a tie's gradient to the first as well."""
    rows = {"reduce": reduce}
    values, splits = torch.randint(-9, 9, (34, *trailing)).float(), splits_for(LENGTHS, device)
    ours = partial(pc.ops.reduce_subarrays, row_splits=splits, **rows)
    assert_equals_exact(ours, partial(looped_reduction, splits=splits, **rows), [values.to(device)])


@pytest.mark.parametrize("trailing", [(), (3,), (2, 50)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float16, 2e-3)])
def test_softmax_and_gradient_equal_a_loop(device, trailing, dtype, tolerance):
    splits, inputs = (
        splits_for(LENGTHS, device),
        leaves((34, *trailing), device=device, dtype=dtype),
    )
    ours = partial(pc.ops.softmax_subarrays, row_splits=splits)
    assert_equals_exact(ours, partial(looped_softmax, splits=splits), inputs, tolerance)


def test_extremes_of_negative_numbers_infinities_and_nan(device):
    values = torch.tensor([-3, -1, -inf, -inf, 1, nan, inf, nan, 2, inf], device=device)
    splits = splits_for([2, 2, 4, 0, 2], device)
    out = pc.ops.reduce_subarrays(values.requires_grad_(), splits, "max")
    assert_same(out, [-1, -inf, nan, 0, inf])
    assert_same(pc.ops.reduce_subarrays(values, splits, "min"), [-3, -inf, nan, 0, 2])
    out.backward(torch.tensor([1, 2, 3, nan, 5], device=device))
    assert values.grad.tolist() == [0, 1, 2, 0, 0, 3, 0, 0, 0, 5]


def test_extremes_of_integers_are_exact(device):
    values = torch.tensor([-(2**63), 2**63 - 2, 2**63 - 1, -5], device=device)
    splits = splits_for([3, 0, 1], device)
    assert pc.ops.reduce_subarrays(values, splits, "max").tolist() == [2**63 - 1, 0, -5]
    assert pc.ops.reduce_subarrays(values, splits, "min").tolist() == [-(2**63), 0, -5]


def test_softmax_of_large_masked_and_bad_values(device):
    lowest = torch.finfo().min
    values = [1000, 1000, -inf, -inf, 0, -inf, lowest, lowest, 1, nan, 1, inf]
    values = torch.tensor(values, device=device, requires_grad=True)
    shares = pc.ops.softmax_subarrays(values, splits_for([2] * 6, device))
    assert shares[:8].tolist() == [0.5, 0.5, 0, 0, 1, 0, 0.5, 0.5]
    assert shares[8:].isnan().all()
    shares.backward(torch.arange(12.0, device=device))
    assert values.grad[:8].tolist() == [-0.25, 0.25, 0, 0, 0, 0, -0.25, 0.25]


def test_small_shares_are_not_flushed(device):
    values = torch.tensor([0, -30, -80.0], device=device)
    assert_near(pc.ops.softmax_subarrays(values, splits_for([3], device)).log(), values, 1e-6)


@pytest.mark.parametrize("length", [1500, 300_000])
def test_long_rows(real_device, length):
    splits = splits_for([2, length, 0, 1030], real_device)
    values = torch.randint(-9, 9, (length + 1032, 2)).float().to(real_device)
    for reduce in REDUCTIONS:
        ours = partial(pc.ops.reduce_subarrays, row_splits=splits, reduce=reduce)
        assert_equals_exact(ours, partial(looped_reduction, splits=splits, reduce=reduce), [values])
    values[2:600] = -inf  # whole pieces
    ours = partial(pc.ops.softmax_subarrays, row_splits=splits)
    assert_equals_exact(ours, partial(looped_softmax, splits=splits), [values])


def test_the_mean_of_many_halves_is_finite(real_device):
    values = torch.full((70_000,), 3.0, dtype=torch.float16, device=real_device)
    assert pc.ops.reduce_subarrays(values, splits_for([70_000], real_device), "mean").item() == 3


@pytest.mark.parametrize(("shape", "lengths"), [((0,), [0, 0]), ((0, 4), []), ((3, 0), [1, 2])])
def test_nothing_to_reduce(device, shape, lengths):
    (values,), splits = leaves(shape, device=device), splits_for(lengths, device)
    shares = pc.ops.softmax_subarrays(values, splits)
    assert shares.shape == shape
    for reduce in REDUCTIONS:
        out = pc.ops.reduce_subarrays(shares, splits, reduce)
        assert torch.equal(out.cpu(), torch.zeros(len(lengths), *shape[1:]))
        assert torch.autograd.grad(out.sum(), values, retain_graph=True)[0].shape == shape


def test_bad_arguments():
    values, splits = torch.ones(4), splits_for([4])
    with pytest.raises(ValueError, match=r"reduce must be .* not 'amax'"):
        pc.ops.reduce_subarrays(values, splits, "amax")
    with pytest.raises(TypeError, match=r"values must be float16 .* not torch\.int64"):
        pc.ops.reduce_subarrays(values.long(), splits, "mean")
    for call in (partial(pc.ops.reduce_subarrays, reduce="max"), pc.ops.softmax_subarrays):
        with pytest.raises(ValueError, match="row_splits must end at 4"):
            call(values, splits_for([5]))
