from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointcarlo as pc
from tests.support import assert_near

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def splits_for(lengths, device):
    return torch.tensor([0, *np.cumsum(lengths, dtype=np.int64)], device=device)


def sliced_sums(values, splits):
    bounds = splits.tolist()
    return torch.stack([values[a:b].double().sum(0) for a, b in pairwise(bounds)])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, *FLOATS])
@pytest.mark.parametrize("trailing", [(), (1,), (2, 3), (70,)])
def test_sum_equals_slices(device, dtype, trailing):
    splits = splits_for([0, 3, 40, 0, 1, 33, 0], device)
    values = torch.randint(-3, 4, (77, *trailing), device=device).to(dtype)
    sums = pc.ops.reduce_subarrays_sum(values, splits)
    assert sums.dtype == dtype
    assert torch.equal(sums.double(), sliced_sums(values, splits))


@settings(max_examples=40)
@given(lengths=st.lists(st.integers(0, 70) | st.just(1500), min_size=1, max_size=12))
def test_sum_and_gradient_of_any_rows(real_device, lengths):
    splits = splits_for(lengths, real_device)
    values = torch.rand(sum(lengths), device=real_device, requires_grad=True)
    sums = pc.ops.reduce_subarrays_sum(values, splits)
    assert_near(sums, sliced_sums(values, splits), 1e-6)
    sums.backward(torch.arange(len(lengths), device=real_device).float())
    assert values.grad.tolist() == np.repeat(np.arange(len(lengths)), lengths).tolist()


def test_halves_are_summed_in_float32(device):
    values = torch.full((3000,), 0.25, dtype=torch.float16, device=device)
    assert pc.ops.reduce_subarrays_sum(values, splits_for([1000, 2000], device)).tolist() == [
        250,
        500,
    ]


def test_a_row_of_rows_of_pieces(real_device):
    values = torch.ones(400_003, dtype=torch.int32, device=real_device)
    splits = splits_for([3, 400_000], real_device)
    assert pc.ops.reduce_subarrays_sum(values, splits).tolist() == [3, 400_000]


def test_nan_stays_in_its_row_and_int64_is_exact(device):
    splits = splits_for([2, 1, 40], device)
    values = torch.ones(43, device=device)
    values[2] = float("nan")
    assert pc.ops.reduce_subarrays_sum(values, splits).nan_to_num(-1).tolist() == [2, -1, 40]
    large = torch.full((43,), 2**55 + 1, device=device)
    assert pc.ops.reduce_subarrays_sum(large, splits)[2] == 40 * (2**55 + 1)


@pytest.mark.parametrize(("shape", "lengths"), [((0,), [0, 0]), ((0, 4), []), ((3, 0), [1, 2])])
def test_sum_of_nothing(device, shape, lengths):
    sums = pc.ops.reduce_subarrays_sum(
        torch.ones(shape, device=device), splits_for(lengths, device)
    )
    assert torch.equal(sums.cpu(), torch.zeros(len(lengths), *shape[1:]))


def test_sum_of_strided_tensors(device):
    values = torch.randn(3, 10, device=device).T[::2]
    splits = torch.tensor([0, 9, 2, 9, 5], device=device)[::2]
    assert_near(pc.ops.reduce_subarrays_sum(values, splits), sliced_sums(values, splits), 1e-6)


def test_sum_gradcheck(device):
    values = torch.randn(5, 2, dtype=torch.float64, device=device, requires_grad=True)
    inputs = values, splits_for([2, 0, 3], device)
    assert torch.autograd.gradcheck(pc.ops.reduce_subarrays_sum, inputs)
    assert torch.autograd.gradgradcheck(pc.ops.reduce_subarrays_sum, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        (torch.tensor([0, 4], dtype=torch.int32), "must be int64"),
        (torch.tensor([1, 4]), "must start at 0"),
        (torch.tensor([0, 3, 2, 4]), "must never decrease"),
        (torch.tensor([0, 2**63 - 1, -10, 4]), "must never decrease"),
        (torch.tensor([0, 5]), "must end at 4"),
        (torch.tensor([0, -1]), "must never decrease"),
        (torch.tensor([[0, 4]]), "must be a non-empty vector"),
        (torch.zeros(0, dtype=torch.int64), "must be a non-empty vector"),
    ],
)
def test_bad_row_splits(real_device, splits, words):
    with pytest.raises(ValueError, match=f"row_splits {words}"):
        pc.ops.reduce_subarrays_sum(torch.ones(4, device=real_device), splits.to(real_device))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_inverse_equals_argsort(real_device, dtype, count):
    p = torch.randperm(count, dtype=dtype, device=real_device)
    inverse = pc.ops.invert_permutation(p)
    assert (inverse.dtype, inverse.device) == (dtype, p.device)
    np.testing.assert_array_equal(inverse.cpu(), np.argsort(p.cpu().numpy()))


@pytest.mark.parametrize(
    ("p", "error", "words"),
    [
        ([0, 3, 1], ValueError, "3, which is out of range"),
        ([0, -2, 1], ValueError, "-2, which is out of range"),
        ([2, 0, 2], ValueError, "2 is duplicated"),
        ([[0, 1]], ValueError, "must be a vector"),
        ([0.0], TypeError, "p must be int32 or int64"),
    ],
)
def test_bad_permutations(real_device, p, error, words):
    with pytest.raises(error, match=words):
        pc.ops.invert_permutation(torch.tensor(p, device=real_device))


@pytest.mark.parametrize(
    "dtype",
    [
        *FLOATS,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.int64,
        torch.uint8,
        torch.uint16,
        torch.uint32,
        torch.uint64,
    ],
)
@pytest.mark.parametrize("shape", [(3,), (3, 3), (2, 0, 3)])
def test_cross_equals_numpy(real_device, dtype, shape):
    a, b = torch.randint(10, (2, *shape))
    product = pc.ops.cross(a.to(dtype).to(real_device), b.to(dtype).to(real_device))
    assert product.dtype == dtype
    assert product.tolist() == torch.from_numpy(np.cross(a.numpy(), b.numpy())).to(dtype).tolist()


def test_cross_gradcheck(real_device):
    inputs = [
        torch.randn(4, 3, dtype=torch.float64, device=real_device, requires_grad=True) for _ in "ab"
    ]
    assert torch.autograd.gradcheck(pc.ops.cross, inputs)


@pytest.mark.parametrize(("a", "b"), [((2, 3), (1, 3)), ((3, 2), (3, 2)), ((), ())])
def test_cross_names_both_shapes(a, b):
    with pytest.raises(ValueError, match="same shape") as error:
        pc.ops.cross(torch.ones(a), torch.ones(b))
    assert f"{list(a)} and {list(b)}" in str(error.value)
