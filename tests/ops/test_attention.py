from functools import partial
from math import inf, nan

import pytest
import torch

import pointcarlo as pc
from tests.ops.rows import (
    assert_equals_exact,
    leaves,
    looped_attention,
    random_lists,
    with_gradients,
)
from tests.support import assert_near

LENGTHS = [0, 3, 10, 1, 6]


def attention(queries, keys, values, bias=None, *, near, scale=None):
    return pc.ops.attend(queries, keys, values, near, bias=bias, scale=scale)


def inputs_for(near, heads, width, **kind):
    by_source = len(near.source), heads, width
    shapes = (len(near.query), heads, width), by_source, by_source, (len(near.indices), heads)
    return [x.detach() for x in leaves(*shapes, device=near.indices.device, **kind)]


def assert_equals_torch(near, inputs, tolerance=1e-5, scale=None):
    calls = (partial(call, near=near, scale=scale) for call in (attention, looped_attention))
    assert_equals_exact(*calls, inputs, tolerance)


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 13), (4, 16), (1, 100)])
def test_values_and_gradients_equal_torchs_attention(device, heads, width):
    near = random_lists(LENGTHS, 7, device)
    assert_equals_torch(near, inputs_for(near, heads, width))


def test_with_a_scale_and_no_bias(device):
    near = random_lists(LENGTHS, 7, device)
    assert_equals_torch(near, inputs_for(near, 4, 16)[:3], scale=-0.3)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2), (torch.float64, 1e-13)]
)
def test_other_types(kernel_device, dtype, tolerance):
    near = random_lists(LENGTHS, 7, kernel_device)
    assert_equals_torch(near, inputs_for(near, 2, 8, dtype=dtype), tolerance, scale=0.3)


def test_the_widest_head(real_device):
    near = random_lists([2, 3], 4, real_device)
    assert_equals_torch(near, inputs_for(near, 1, 1024))


def test_large_masked_and_bad_scores(device):
    near = random_lists([2] * 5, 7, device)
    queries, keys, values, _ = inputs_for(near, 4, 16)
    lowest = torch.finfo().min
    bias = torch.tensor([1000, 1000, -inf, -inf, 0, -inf, lowest, lowest, 0, nan], device=device)
    inputs = [queries * 0, keys, values, bias[:, None].expand(-1, 4)]
    out, grad_queries, _, _, grad_bias = with_gradients(partial(attention, near=near), inputs)
    pairs = values[near.indices].unflatten(0, (5, 2))
    assert_near(out[[0, 3]], pairs[[0, 3]].mean(1))
    assert torch.equal(out[2], pairs[2, 0])
    assert out[4].isnan().all()
    assert not any(masked.any() for masked in (out[1], grad_queries[1], grad_bias[2:4]))
    # A shift of a whole row changes nothing, however large it is.
    level = with_gradients(
        partial(attention, near=near), [*inputs[:3], torch.zeros_like(inputs[3])]
    )
    assert_near(grad_bias[[0, 1, 6, 7]], level[4][[0, 1, 6, 7]])


def test_long_rows_in_both_lists(real_device):
    near = random_lists([2, 3000, 0, 1030], 3, real_device)
    inputs = inputs_for(near, 4, 16)
    inputs[3][2:600] = -inf  # whole pieces
    assert_equals_torch(near, inputs)


def test_a_row_of_70000_halves(real_device):
    near = random_lists([70_000, 0], 100, real_device)
    inputs = inputs_for(near, 2, 8, dtype=torch.float16)[:3]
    inputs[2] += 3
    assert_equals_torch(near, inputs, 2e-2)


@pytest.mark.parametrize(("lengths", "sources"), [([], 0), ([0, 0], 0), ([], 2), ([0], 2)])
def test_nothing_to_attend_to(device, lengths, sources):
    near = random_lists(lengths, sources, device)
    inputs = inputs_for(near, 2, 3)
    results = with_gradients(partial(attention, near=near), inputs)
    for result, like in zip(results, [inputs[0], *inputs], strict=True):
        assert torch.equal(result, torch.zeros_like(like))


@pytest.mark.parametrize("place", range(4))
def test_one_gradient_alone(real_device, place):
    near = random_lists(LENGTHS, 7, real_device)
    inputs = inputs_for(near, 4, 16)
    expected = with_gradients(partial(attention, near=near), inputs)[1 + place]

    def of_one(x):
        return attention(*inputs[:place], x, *inputs[place + 1 :], near=near)

    assert_near(with_gradients(of_one, [inputs[place]])[1], expected, 1e-6)


def test_autocast(real_device):
    near = random_lists(LENGTHS, 7, real_device)
    *features, bias = inputs_for(near, 2, 8)
    with torch.autocast(real_device.type, torch.bfloat16):
        out, *grads = with_gradients(partial(attention, near=near), [*features, bias])
    assert torch.equal(out, attention(*(x.bfloat16() for x in features), bias, near=near))
    assert {grad.dtype for grad in grads} == {torch.float32}


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"queries": torch.ones(5, 6)}, ValueError, r"queries must have shape \[5, H, D\]"),
        ({"queries": torch.ones(5, 2, 0)}, ValueError, "but it has 2 heads of 0 channels"),
        ({"queries": torch.ones(5, 1, 1025)}, ValueError, "of 1 to 1,024 channels"),
        ({"keys": torch.ones(5, 2, 3)}, ValueError, r"keys must have shape \[7, 2, 3\]"),
        ({"values": torch.ones(7, 2, 3).half()}, TypeError, "values is torch.float16, but queries"),
        ({"bias": torch.ones(20)}, ValueError, r"bias must have shape \[20, 2\]"),
        ({"scale": nan}, ValueError, "scale must be finite"),
        ({"scale": torch.ones(())}, TypeError, "scale must be a number"),
    ],
)
def test_bad_arguments(change, error, words):
    near = random_lists(LENGTHS, 7)
    arguments = dict(
        zip(["queries", "keys", "values", "bias"], inputs_for(near, 2, 3), strict=True)
    )
    with pytest.raises(error, match=words):
        pc.ops.attend(**arguments | change, neighbors=near)
