"""The sparse convolution.

The sum of `grad_out * convolve(features, weight)` is linear in each of its three tensors. Its
derivative by one of them is a product of the other two: a convolution, the convolution on the
transposed map, or the weights' gradient. So those three give the derivatives of every order.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor
from pointcarlo.ops.ragged.api import sum_rows, summing_type
from pointcarlo.ops.runtime import dispatch, transforms
from pointcarlo.ops.runtime.library import operator
from pointcarlo.ops.sparseconv.maps import KernelMap, registered_table, whole_map
from pointcarlo.ops.sparseconv.table import TapTable, listed_taps, pairs_length

_FEATURES, _WEIGHT, _OUT, _BIAS = range(4)


def sparse_conv(
    features: Array, kernel_map: KernelMap, weight: Array, bias: Array | None = None
) -> Tensor:
    """Convolves features on sparse voxels. Differentiable to any order.

        out[i, o] = bias[o] + sum over taps j and channels c of  weight[o, j, c] * features[s, c]

    Here s is the source that tap j of query i reads, and taps without one are left out.

    Args:
        features: [sources, in_channels], of any float type. Halves are summed in float32.
        kernel_map: from `submanifold_map` or `strided_map`, or the transpose of one.
        weight: [out_channels, *kernel_size, in_channels]. `weight.movedim(-1, 1)` is the weight of
            torch's dense convolution.
        bias: [out_channels].

    Returns:
        [queries, out_channels] in the type of `features`, or in autocast's.
    """
    features = checked_features(features, kernel_map)
    weight = _checked_parameter("weight", weight, features, "out", *kernel_map.kernel_size, "in")
    check.shape("features", features, features.shape[0], weight.shape[-1])
    if bias is not None:
        bias = _checked_parameter("bias", bias, features, weight.shape[0])
    device = "cuda" if features.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and features.dtype != torch.float64:
        features = features.to(torch.get_autocast_dtype(device))
    if torch.compiler.is_compiling():
        return _registered(features, weight.flatten(1, -2), bias, *kernel_map._flat())
    return _product(kernel_map, _OUT, features.dtype, features, weight, None, bias)


def checked_features(features: Array, kernel_map: KernelMap) -> Tensor:
    check.instance("kernel_map", kernel_map, KernelMap)
    features, cells = as_tensor("features", features), kernel_map.source.cells
    check.tensor("features", features, check.FLOATS)
    check.shape("features", features, cells.shape[0], "C")
    check.same_device("features", features, "kernel_map", cells)
    return features


def _checked_parameter(name: str, value: Array, features: Tensor, *shape: int | str) -> Tensor:
    tensor = as_tensor(name, value)
    check.tensor(name, tensor, check.FLOATS)
    check.shape(name, tensor, *shape)
    check.same_device(name, tensor, "features", features)
    if (tensor.dtype is torch.float64) != (features.dtype is torch.float64):
        raise TypeError(f"features is {features.dtype}, but {name} is {tensor.dtype}")
    return tensor


def _kernels(features: Tensor) -> ModuleType:
    """float64 is for `gradcheck`, and has no kernels."""
    is_double = features.dtype == torch.float64
    return dispatch.load("sparseconv", "reference" if is_double else dispatch.name_for(features))


def _with_sums(features: Tensor, kernel_map: KernelMap) -> Tensor:
    """The features, followed by the sum of each group of duplicates that the map reads as one."""
    if not (groups := kernel_map._groups()):
        return features
    members, splits = groups
    return torch.cat([features, sum_rows(features[members], splits, kernel_map.source._largest)])


def _convolve(
    kernel_map: KernelMap, features: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    table = kernel_map._table
    if features.numel() and weight.numel() and table.order.numel():
        return _kernels(features).convolve(table, _with_sums(features, kernel_map), weight, bias)
    out = features.new_zeros(table.order.shape[0], weight.shape[0])
    return out if bias is None else out.copy_(bias)


def _parameter_gradients(
    kernel_map: KernelMap, features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool
) -> list[Tensor]:
    table = kernel_map._table
    if features.numel() and grad_out.numel():
        inputs = _with_sums(features, kernel_map)
        return _kernels(features).parameter_gradients(table, inputs, grad_out, dtype, with_bias)
    shape = grad_out.shape[1], table.sources.shape[0], features.shape[1]
    return [features.new_zeros(shape, dtype=dtype), grad_out.sum(0, dtype=dtype)][: 1 + with_bias]


def _compute(kernel_map: KernelMap, missing: int, dtype: torch.dtype, *tensors: Any) -> Tensor:
    """The derivative by the tensor that is missing, from the other two. It has that one's type."""
    features, weight, grad_out, bias = tensors
    if missing == _OUT:
        return _convolve(kernel_map, features, weight, bias)
    if missing == _FEATURES:
        return _convolve(kernel_map.transpose(), grad_out, weight.transpose(0, -1), None)
    (grad,) = _parameter_gradients(kernel_map, features, grad_out, dtype, False)
    return grad.view(grad.shape[0], *kernel_map.kernel_size, grad.shape[2])


def _product(*arguments: Any) -> Tensor:
    """As `_compute`, and differentiable."""
    transforms.refuse_unsupported()
    if transforms.active():
        return _TransformedProduct.apply(*arguments)
    return _Product.apply(*arguments) if torch.is_grad_enabled() else _compute(*arguments)


def _keep(ctx: Any, inputs: Sequence[Any], output: object = None) -> None:
    ctx.kernel_map, ctx.missing, _, *tensors, _ = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad: Tensor) -> tuple:
    tensors, wanted = list(ctx.saved_tensors), ctx.needs_input_grad[3:]
    tensors[ctx.missing], kernel_map = grad, ctx.kernel_map
    is_last_order = not (torch.is_grad_enabled() or transforms.active())
    product = _compute if is_last_order else _product
    grads: list[Tensor | None] = [None] * 4
    if wanted[_WEIGHT] and wanted[_BIAS] and is_last_order:
        features, weight, _ = tensors  # the usual case, in which one kernel gives both
        both = _parameter_gradients(kernel_map, features, grad, weight.dtype, True)
        grads[_WEIGHT], grads[_BIAS] = both[0].view_as(weight), both[1]
    elif wanted[_BIAS]:
        grads[_BIAS] = grad.sum(0, dtype=summing_type(grad.dtype))
    for place, tensor in enumerate(tensors):
        if wanted[place] and grads[place] is None:
            others = *tensors[:place], None, *tensors[place + 1 :]
            grads[place] = product(kernel_map, place, tensor.dtype, *others, None)
    return None, None, None, *grads


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _keep(ctx, arguments)
        return _compute(*arguments)

    backward = staticmethod(_gradients)


class _TransformedProduct(torch.autograd.Function):
    """In the form that `torch.func` needs, whose every call takes longer."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return _compute(*arguments)

    setup_context = staticmethod(_keep)
    backward = staticmethod(_gradients)


def _fake(
    features: Tensor, weight: Tensor, bias: Tensor | None, source: list[Tensor],
    query: list[Tensor], *rest: object,
) -> Tensor:  # fmt: skip
    return features.new_empty(query[0].shape[0], weight.shape[0])


@operator("sparse_conv", _fake)
def _registered(
    features: Tensor, weight: Tensor, bias: Tensor | None, source: list[Tensor],
    query: list[Tensor], window: list[int], parts: list[Tensor],
) -> Tensor:  # fmt: skip
    return _convolve(whole_map(source, query, window, parts), features, weight, bias)


def _fake_pairs(sources: Tensor, order: Tensor, is_symmetric: bool) -> list[Tensor]:
    taps, count = listed_taps(sources.shape[0], is_symmetric), sources.shape[1]
    return [sources.new_empty(pairs_length(taps, count))]


@operator("kernel_map_pairs_by_tap", _fake_pairs)
def _registered_pairs(sources: Tensor, order: Tensor, is_symmetric: bool) -> list[Tensor]:
    table = TapTable(sources, order, False, is_symmetric, [], [])
    return dispatch.load("sparseconv", "gpu").list_pairs(table)


def _fake_gradients(
    features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool, *rest: Any
) -> list[Tensor]:
    outputs, taps = grad_out.shape[1], rest[-1][0].shape[0]
    shapes = [(outputs, taps, features.shape[1]), (outputs,)][: 1 + with_bias]
    return [features.new_empty(shape, dtype=dtype) for shape in shapes]


@operator("sparse_conv_backward", _fake_gradients)
def _registered_backward(
    features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool, pairs: list[Tensor],
    source: list[Tensor], query: list[Tensor], window: list[int], parts: list[Tensor],
) -> list[Tensor]:  # fmt: skip
    """The gradients of the parameters."""
    kernel_map = whole_map(source, query, window, parts)
    kernel_map._table.pairs.extend(pairs)
    return _parameter_gradients(kernel_map, features, grad_out, dtype, with_bias)


def _keep_registered(ctx: Any, inputs: tuple, output: Tensor) -> None:
    features, weight, _, source, query, ctx.window, parts = inputs
    ctx.save_for_backward(features, weight, *source, *query, *parts)
    ctx.ends = len(source), len(source) + len(query)


def _registered_gradients(ctx: Any, grad_out: Tensor) -> tuple:
    """The lists come from operators of their own, which the compiler shares between layers."""
    (features, weight, *lists), (middle, end) = ctx.saved_tensors, ctx.ends
    source, query, parts = lists[:middle], lists[middle:end], lists[end:]
    kernel_map, wanted = whole_map(source, query, ctx.window, parts), ctx.needs_input_grad
    table = kernel_map._table
    grads: list[Tensor | None] = [None] * 3
    if wanted[0]:
        back = query, source, kernel_map._window.transposed().flat()
        back_parts = parts if table.is_symmetric else registered_table(*back)
        grads[0] = _registered(grad_out, weight.permute(2, 1, 0), None, *back, back_parts)
    if wanted[1] or wanted[2]:
        listed = table.sources, table.order, table.is_symmetric
        pairs = _registered_pairs(*listed) if dispatch.name_for(features) == "gpu" else []
        arguments = features, grad_out, weight.dtype, wanted[2], pairs
        grads[1 : 2 + wanted[2]] = _registered_backward(
            *arguments, source, query, ctx.window, parts
        )
    return *grads, [None] * len(source), [None] * len(query), None, [None] * len(parts)


_registered.register_autograd(_registered_gradients, setup_context=_keep_registered)
