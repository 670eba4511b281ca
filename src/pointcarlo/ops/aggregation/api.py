import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor
from pointcarlo.ops.aggregation.operation import Aggregation
from pointcarlo.ops.ragged.api import check_reduction, summing_type
from pointcarlo.ops.runtime.registration import register
from pointcarlo.structures import Neighbors


def aggregate(
    features: Array, neighbors: Neighbors, reduce: str = "sum", *, weights: Array | None = None
) -> Tensor:
    """Reduces the features of each query's neighbours to their sum, mean, maximum or minimum.

    The result equals `reduce_subarrays(weights * features[neighbors.indices], neighbors.row_splits,
    reduce)`, but the gathered features are never stored. It is differentiable. The gradient of a
    maximum or minimum goes to the first pair that holds it. NaN propagates.

    Args:
        features: The sources' features, [N, C] of any float type. Half precision is summed in
            float32.
        neighbors: The pairs, as a search returns them.
        reduce: One of "sum", "mean", "max" and "min". A mean divides by the number of neighbours.
        weights: A factor for each pair, [E]. With the shape [E, G], the channels are cut into G
            equal runs, and each run has its own factor. The weights get a gradient too.

    Returns:
        A tensor [M, C] of the features' type. A query with no neighbours gives 0.
    """
    check.instance("neighbors", neighbors, Neighbors)
    check_reduction(reduce)
    inputs = [checked_floats("features", features, neighbors, len(neighbors.source), "C")]
    if weights is not None:
        inputs.append(_checked_weights(weights, inputs[0], neighbors))
    needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    return _call(neighbors, inputs, reduce, needs_grad and reduce in ("max", "min"))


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
    given = checked_floats("weights", given, neighbors, total, "G")
    groups, channels = given.shape[1], features.shape[1]
    if groups == 0 or channels % groups:
        raise ValueError(f"weights has {groups} groups, which do not divide {channels} channels")
    return as_precise_as(given, features)


def _fake(count: int, inputs: list[Tensor], reduce: str, with_winners: bool) -> list[Tensor]:
    out = inputs[0].new_empty(count, inputs[0].shape[1])
    return [out, torch.empty_like(out, dtype=torch.int32)] if with_winners else [out]


_call = register("aggregate", Aggregation, _fake)
