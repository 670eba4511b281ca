from collections.abc import Sequence

import torch
from torch import Tensor

from pointcarlo.ops.conv.reference import with_gradients, with_offset_gradients
from pointcarlo.ops.conv.rows import Rows, pair_offsets

CHANNEL_MULTIPLE = 8


def forward(
    rows: Rows, weights: Tensor, features: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    """`out[i, c]` is the sum over row i of `weight * features[j, c] * kernel_c(offset)`."""
    row, offsets = pair_offsets(rows, weights.dtype)
    terms = weights[:, None] * features[rows.indices] * kernels(offsets, mlp)
    return terms.new_zeros(rows.count, features.shape[1]).index_add(0, row, terms).to(dtype)


def backward(
    rows: Rows,
    weights: Tensor,
    features: Tensor,
    grad_out: Tensor,
    mlp: Sequence[Tensor],
    dtype: torch.dtype,
) -> tuple[Tensor, ...]:
    """On transposed rows, the convolution of `grad_out` is the gradient of the features."""
    return with_gradients(lambda mlp: forward(rows, weights, grad_out, mlp, dtype), mlp, features)


def pair_gradients(rows: Rows, features: Tensor, grad_out: Tensor, mlp: Sequence[Tensor]) -> Tensor:
    row, offsets = pair_offsets(rows, mlp[0].dtype)
    return with_offset_gradients(
        lambda u: kernels(u, mlp), offsets, grad_out[row] * features[rows.indices]
    )


def kernels(offsets: Tensor, mlp: Sequence[Tensor]) -> Tensor:
    w1, b1, w2, b2, w3, b3 = mlp
    hidden = torch.relu(torch.einsum("ei,boi->ebo", offsets, w1) + b1)
    hidden = torch.relu(torch.einsum("ebi,boi->ebo", hidden, w2) + b2)
    return (torch.einsum("ebi,boi->ebo", hidden, w3) + b3).flatten(1)
