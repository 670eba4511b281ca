from collections.abc import Sequence

import torch
from torch import Tensor

from pointcarlo.ops._reference import pair_offsets, with_gradients
from pointcarlo.ops._rows import Rows

CHANNEL_MULTIPLE = 8


def forward(
    rows: Rows, weights: Tensor, features: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    """`out[i, c]` is the sum over row i of `weight * features[j, c] * kernel_c(offset)`."""
    w1, b1, w2, b2, w3, b3 = mlp
    row, offsets = pair_offsets(rows, weights.dtype)
    hidden = torch.relu(torch.einsum("ei,boi->ebo", offsets, w1) + b1)
    hidden = torch.relu(torch.einsum("ebi,boi->ebo", hidden, w2) + b2)
    kernels = (torch.einsum("ebi,boi->ebo", hidden, w3) + b3).flatten(1)
    terms = weights[:, None] * features[rows.indices] * kernels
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
