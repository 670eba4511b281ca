"""Neighbour lists with chosen rows, and their reductions by a loop over the rows."""

import math
from itertools import pairwise

import torch

import pointcarlo as pc
from tests.support import assert_near

REDUCTIONS = ["sum", "mean", "max", "min"]


def splits_for(lengths, device="cpu"):
    return torch.tensor([0, *lengths], device=device).cumsum(0)


def random_lists(lengths, sources, device="cpu"):
    """Rows of these lengths, in which a source may come twice."""
    indices = torch.randint(max(sources, 1), (sum(lengths),)).to(device)
    source, query = (torch.rand(count, 3).to(device) for count in (sources, len(lengths)))
    return pc.Neighbors(splits_for(lengths, device), indices, source=source, query=query, radius=2)


def leaves(*shapes, device="cpu", dtype=torch.float32):
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def looped_reduction(values, splits, reduce):
    def one(row):
        if reduce == "sum" or len(row) == 0:
            return row.sum(0)
        return row.mean(0) if reduce == "mean" else getattr(row, reduce)(0).values

    return torch.stack([one(values[a:b]) for a, b in pairwise(splits.tolist())])


def looped_aggregate(features, weights=None, *, near, reduce):
    terms = features[near.indices]
    if weights is not None:
        groups = weights.reshape(len(terms), math.prod(weights.shape[1:]), 1)
        terms = (terms.unflatten(1, (groups.shape[1], -1)) * groups).flatten(1)
    return looped_reduction(terms, near.row_splits, reduce)


def looped_attention(queries, keys, values, bias=None, *, near, scale=None):
    """torch's own attention, one query at a time."""
    rows = []
    for query, (a, b) in zip(queries, pairwise(near.row_splits.tolist()), strict=True):
        key, value = (x[near.indices[a:b]].transpose(0, 1) for x in (keys, values))
        mask = None if bias is None else bias[a:b].T[:, None]
        attention = torch.nn.functional.scaled_dot_product_attention
        rows.append(attention(query[:, None], key, value, mask, scale=scale)[:, 0])
    return torch.stack(rows)


def with_gradients(function, inputs):
    """The output, and the inputs' gradients for a fixed one of the output that halves can hold."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    grad = torch.randint(-8, 9, out.shape, generator=torch.Generator().manual_seed(1)) / 4
    return [out.detach(), *torch.autograd.grad(out, inputs, grad.to(out), materialize_grads=True)]


def assert_equals_exact(function, exact, inputs, tolerance=1e-5):
    """In value and gradients, where `exact` runs in float64."""
    results = with_gradients(function, inputs)
    expected = with_gradients(exact, [x.double() for x in inputs])
    for result, wanted, like in zip(results, expected, [inputs[0], *inputs], strict=True):
        assert result.dtype == like.dtype
        assert_near(result, wanted, tolerance)
