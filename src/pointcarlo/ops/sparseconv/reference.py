"""One tap after another. No output occurs twice in a tap, so the sums have a fixed order."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.sparseconv.table import TapTable
from pointcarlo.ops.voxels.box import Triple


def list_tiles(found: list[Tensor], order: Tensor, kernel_size: Triple) -> list[Tensor]:
    """What a back end prepares for `convolve`, once for all layers, from what its `find` gave."""
    return []


def convolve(table: TapTable, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """[M, out] in the features' type, from weights [out, *taps, in] of any type and strides."""
    weight, dtype = weight.flatten(1, -2), summing_type(features.dtype)
    out = features.new_zeros(len(table.order), len(weight), dtype=dtype)
    for tap, outputs, inputs in _pairs(table):
        out[outputs] += (features[inputs].double() @ weight[:, tap].double().T).to(dtype)
    return (out if bias is None else out + bias).to(features.dtype)


def parameter_gradients(
    table: TapTable, features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool
) -> list[Tensor]:
    """The gradient of the weights, [out, K, in], and if it is wanted that of the bias."""
    grad = features.new_empty(grad_out.shape[1], len(table.sources), features.shape[1], dtype=dtype)
    for tap, outputs, inputs in _pairs(table):
        grad[:, tap] = grad_out[outputs].double().T @ features[inputs].double()
    return [grad, grad_out.double().sum(0).to(dtype)] if with_bias else [grad]


def _pairs(table: TapTable) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each tap of the weights, with its output rows and their input rows."""
    for tap, sources in enumerate(table.sources):
        of_weights = len(table.sources) - 1 - tap if table.is_mirrored else tap
        yield of_weights, table.order[sources >= 0], sources[sources >= 0]
