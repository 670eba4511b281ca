import math
import numbers

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array
from pointcarlo.ops.aggregation.api import as_precise_as, checked_floats
from pointcarlo.ops.attention.operation import Attention
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.registration import register
from pointcarlo.structures import Neighbors

WIDEST_HEAD = 1024  # a GPU kernel holds a whole head in registers


def attend(
    queries: Array,
    keys: Array,
    values: Array,
    neighbors: Neighbors,
    *,
    bias: Array | None = None,
    scale: float | None = None,
) -> Tensor:
    """Computes softmax attention of each query over its neighbours, in one kernel.

    For each head, a pair's score is `scale * query @ key + bias`. The output is the sum of the
    values, weighted by the softmax of the row's scores. Scores and sums have at least the precision
    of float32. The result is differentiable.

    Args:
        queries: A tensor [M, H, D] of any float type, for H heads of D channels. D is at most
            1,024. Under autocast, it is converted to autocast's type.
        keys: A tensor [N, H, D] of the same type.
        values: A tensor [N, H, D] of the same type.
        neighbors: The pairs, as a search returns them.
        bias: A term for each pair and head, [E, H]. A bias of -inf leaves the pair out.
        scale: The factor of the scores. The default is `D ** -0.5`.

    Returns:
        A tensor [M, H, D]. A query gives 0 if it has no neighbours, or if all are left out.
    """
    check.instance("neighbors", neighbors, Neighbors)
    own = _autocast(checked_floats("queries", queries, neighbors, len(neighbors.query), "H", "D"))
    heads, width = own.shape[1:]
    if heads == 0 or not 0 < width <= WIDEST_HEAD:
        raise ValueError(
            f"queries must have at least one head, of 1 to {WIDEST_HEAD:,} channels, but it has "
            f"{heads} heads of {width} channels"
        )
    inputs = [own.flatten(1)]
    for name, given in (("keys", keys), ("values", values)):
        other = _autocast(
            checked_floats(name, given, neighbors, len(neighbors.source), heads, width)
        )
        if other.dtype != own.dtype:
            raise TypeError(f"{name} is {other.dtype}, but queries is {own.dtype}")
        inputs.append(other.flatten(1))
    if bias is not None:
        total = neighbors.indices.shape[0]
        inputs.append(as_precise_as(checked_floats("bias", bias, neighbors, total, heads), own))
    factor = width**-0.5 if scale is None else _checked_scale(scale)
    return _call(neighbors, inputs, heads, factor).unflatten(1, (heads, width))


def _autocast(tensor: Tensor) -> Tensor:
    device = tensor.device.type
    if torch.is_autocast_enabled(device) and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def _checked_scale(scale: float) -> float:
    if isinstance(scale, bool) or not isinstance(scale, numbers.Real):
        raise TypeError(f"scale must be a number, not {type(scale).__name__}")
    if not -math.inf < scale < math.inf:
        raise ValueError(f"scale must be finite, not {scale}")
    return float(scale)


def _fake(count: int, inputs: list[Tensor], heads: int, scale: float) -> list[Tensor]:
    queries = inputs[0]
    peaks = queries.new_empty(queries.shape[0], heads, dtype=summing_type(queries.dtype))
    return [queries.new_empty(queries.shape), peaks, torch.empty_like(peaks)]


_call = register("attend", Attention, _fake)
