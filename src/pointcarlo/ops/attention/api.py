import math
import numbers
from typing import Any

import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo._interop import Array
from pointcarlo.ops.aggregation.api import as_precise_as, checked_floats, fake_gradients
from pointcarlo.ops.attention import passes
from pointcarlo.ops.attention.passes import Job
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.ops.transpose.api import keep_transposed, registered_transpose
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
    """Softmax attention of each query over its neighbours, in one kernel. Differentiable.

    For each head, a pair's score is `scale * query @ key + bias`, and the output is the sum of the
    values, weighted by the softmax of the row's scores. Scores and sums are at least float32.

    Args:
        queries: [M, H, D], of any float type, or autocast's where that is on. D is at most 1,024.
        keys: [N, H, D], of the same type.
        values: [N, H, D], of the same type.
        bias: [E, H]. A pair with -inf is left out.
        scale: by default `D ** -0.5`.

    Returns:
        [M, H, D]. A query with no neighbours, or with only pairs that are left out, gives 0.
    """
    check.instance("neighbors", neighbors, Neighbors)
    own = _autocast(checked_floats("queries", queries, neighbors, len(neighbors.query), "H", "D"))
    heads, width = own.shape[1:]
    if heads == 0 or not 0 < width <= WIDEST_HEAD:
        raise ValueError(
            f"queries must have at least one head, of 1 to {WIDEST_HEAD:,} channels, not {heads} "
            f"of {width}"
        )
    inputs: list[Any] = [own.flatten(1)]
    for name, given in (("keys", keys), ("values", values)):
        other = _autocast(
            checked_floats(name, given, neighbors, len(neighbors.source), heads, width)
        )
        if other.dtype != own.dtype:
            raise TypeError(f"{name} is {other.dtype}, but queries is {own.dtype}")
        inputs.append(other.flatten(1))
    if bias is not None:
        total = neighbors.indices.shape[0]
        bias = as_precise_as(checked_floats("bias", bias, neighbors, total, heads), own)
    factor = width**-0.5 if scale is None else _checked_scale(scale)
    if torch.compiler.is_compiling():
        out = _registered(*inputs, bias, *flat_neighbors(neighbors), heads, factor)[0]
    else:
        out = _Attend.apply(Job(neighbors, heads, factor), *inputs, bias)[0]
    return out.unflatten(1, (heads, width))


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


class _Attend(torch.autograd.Function):
    forward = staticmethod(passes.forward)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.job = inputs[0]
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:], *output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if grad is None:
            return (None,) * 5
        if torch.is_grad_enabled():  # a derivative of this pass may follow
            return None, *passes.differentiable_backward(ctx.job, saved[:4], grad, wanted)
        return None, *_Backward.apply(ctx.job, saved[:4], saved[4:7], grad, wanted)


class _Backward(torch.autograd.Function):
    """Never differentiated. Under `torch.func`, only a Function sees what a kernel needs."""

    @staticmethod
    def forward(*arguments: Any) -> tuple:
        return tuple(passes.backward(*arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        """Nothing is kept."""


def _fake(queries: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    peaks = queries.new_empty(queries.shape[0], rest[-2], dtype=summing_type(queries.dtype))
    return queries.new_empty(queries.shape), peaks, torch.empty_like(peaks)


@operator("attend", _fake)
def _registered(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, lists: list[Tensor],
    longest: int, longest_transposed: int, heads: int, scale: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    job = Job(whole_neighbors(lists, longest, longest_transposed), heads, scale)
    return passes.forward(job, queries, keys, values, bias)


@operator("attend_backward", fake_gradients)
def _registered_backward(
    wanted: list[bool], inputs: list[Tensor | None], outputs: list[Tensor], grad: Tensor,
    transposed: list[Tensor], lists: list[Tensor], longest: int, longest_transposed: int,
    heads: int, scale: float,
) -> list[Tensor]:  # fmt: skip
    """The gradients of the wanted inputs alone."""
    job = Job(whole_neighbors(lists, longest, longest_transposed), heads, scale)
    if transposed:
        keep_transposed(job.neighbors, *transposed)
    return [x for x in passes.backward(job, inputs, outputs, grad, wanted) if x is not None]


def _keep_inputs(ctx: Any, inputs: tuple, output: tuple) -> None:
    lists, *ctx.settings = inputs[4:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*inputs[:4], *output, *lists)


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple:
    saved, wanted = list(ctx.saved_tensors), list(ctx.needs_input_grad[:4])
    inputs, outputs, lists = saved[:4], saved[4:7], saved[7:]
    transposed = registered_transpose(lists, *ctx.settings[:2]) if any(wanted[1:3]) else []
    found = iter(
        _registered_backward(wanted, inputs, outputs, grad, transposed, lists, *ctx.settings)
    )
    grads = [next(found) if is_wanted else None for is_wanted in wanted]
    return *grads, [None] * len(lists), *[None] * len(ctx.settings)


_registered.register_autograd(_backward, setup_context=_keep_inputs)
