from typing import Any

import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo._interop import Array, as_tensor
from pointcarlo.ops.aggregation.contraction import (
    BY_QUERY,
    Contract,
    Extremes,
    Result,
    contract,
    extremes,
    gradients,
)
from pointcarlo.ops.ragged.api import check_reduction, row_means, summing_type
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.ops.transpose.api import keep_transposed, registered_transpose
from pointcarlo.structures import Neighbors


def aggregate(
    features: Array, neighbors: Neighbors, reduce: str = "sum", *, weights: Array | None = None
) -> Tensor:
    """Reduces the features of each query's neighbours, without storing them. Differentiable.

    As `reduce_subarrays(weights * features[neighbors.indices], neighbors.row_splits, reduce)`.
    The gradient of a maximum or minimum goes to the first pair that holds it. NaN spreads.

    Args:
        features: [N, C], of any float type. Halves are summed in float32.
        reduce: "sum", "mean", "max" or "min". A mean divides by the number of neighbours.
        weights: [E], or [E, G] for G equal groups of consecutive channels. They get a gradient.

    Returns:
        [M, C] in the type of `features`. A query with no neighbours gives 0.
    """
    check.instance("neighbors", neighbors, Neighbors)
    check_reduction(reduce)
    features = checked_floats("features", features, neighbors, len(neighbors.source), "C")
    factors = None if weights is None else _checked_weights(weights, features, neighbors)
    dtype = summing_type(features.dtype) if reduce == "mean" else features.dtype
    needs_grad = features.requires_grad or (factors is not None and factors.requires_grad)
    with_winners = needs_grad and torch.is_grad_enabled() and reduce in ("max", "min")
    if torch.compiler.is_compiling():
        settings = reduce, with_winners, dtype
        out = _registered(factors, features, *flat_neighbors(neighbors), *settings)[0]
    elif reduce in ("max", "min"):
        out = Extremes.apply(neighbors, reduce == "max", with_winners, factors, features)[0]
    else:
        result = Result(BY_QUERY, features.shape[1], dtype)
        out = Contract.apply(neighbors, result, None, None, factors, features)
    return row_means(out, neighbors.row_splits, features.dtype) if reduce == "mean" else out


def checked_floats(name: str, value: Array, neighbors: Neighbors, *shape: int | str) -> Tensor:
    tensor = as_tensor(name, value)
    check.tensor(name, tensor, check.FLOATS)
    check.shape(name, tensor, *shape)
    check.same_device(name, tensor, "neighbors", neighbors.indices)
    return tensor


def as_precise_as(per_pair: Tensor, features: Tensor) -> Tensor:
    """The kernels mix halves with float32, but neither with float64."""
    dtype = summing_type(features.dtype)
    return per_pair if summing_type(per_pair.dtype) == dtype else per_pair.to(dtype)


def _checked_weights(weights: Array, features: Tensor, neighbors: Neighbors) -> Tensor:
    given, total = as_tensor("weights", weights), neighbors.indices.shape[0]
    if given.ndim == 1:
        given = checked_floats("weights", given, neighbors, total)[:, None]
    groups, channels = (
        checked_floats("weights", given, neighbors, total, "G").shape[1],
        features.shape[1],
    )
    if groups == 0 or channels % groups:
        raise ValueError(f"weights has {groups} groups, which do not divide {channels} channels")
    return as_precise_as(given, features)


def _fake(
    weights: Tensor | None, features: Tensor, lists: list[Tensor], *settings: Any
) -> tuple[Tensor, Tensor]:
    shape, (with_winners, dtype) = (lists[3].shape[0], features.shape[1]), settings[-2:]
    winners = features.new_empty(shape if with_winners else 0, dtype=torch.int32)
    return features.new_empty(shape, dtype=dtype), winners


@operator("aggregate", _fake)
def _registered(
    weights: Tensor | None, features: Tensor, lists: list[Tensor], longest: int,
    longest_transposed: int, reduce: str, with_winners: bool, dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    neighbors, winners = whole_neighbors(lists, longest, longest_transposed), None
    if reduce in ("max", "min"):
        out, winners = extremes(neighbors, reduce == "max", with_winners, weights, features)
    else:
        result = Result(BY_QUERY, features.shape[1], dtype)
        out = contract(neighbors, result, None, None, weights, features)
    return out, features.new_empty(0, dtype=torch.int32) if winners is None else winners


def fake_gradients(wanted: list[bool], inputs: list[Any], *rest: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]


@operator("aggregate_backward", fake_gradients)
def _registered_backward(
    wanted: list[bool], inputs: list[Tensor | None], grad: Tensor, winners: Tensor | None,
    transposed: list[Tensor], lists: list[Tensor], longest: int, longest_transposed: int,
) -> list[Tensor]:  # fmt: skip
    """The gradients of the wanted inputs alone."""
    neighbors = whole_neighbors(lists, longest, longest_transposed)
    if transposed:
        keep_transposed(neighbors, *transposed)
    job = neighbors, BY_QUERY, winners, [None, *inputs]
    return [x for x in gradients(contract, *job, grad, [False, *wanted]) if x is not None]


def _keep_inputs(ctx: Any, inputs: tuple, output: tuple) -> None:
    weights, features, lists, *ctx.settings = inputs
    ctx.save_for_backward(weights, features, output[1] if ctx.settings[3] else None, *lists)


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple:
    weights, features, winners, *lists = ctx.saved_tensors
    wanted, flat = list(ctx.needs_input_grad[:2]), (lists, *ctx.settings[:2])
    transposed = registered_transpose(*flat) if wanted[1] else []
    found = iter(
        _registered_backward(wanted, [weights, features], grad, winners, transposed, *flat)
    )
    grads = [next(found) if is_wanted else None for is_wanted in wanted]
    return *grads, [None] * len(lists), *[None] * len(ctx.settings)


_registered.register_autograd(_backward, setup_context=_keep_inputs)
