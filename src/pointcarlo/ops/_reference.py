"""Plain-torch pieces of the convolutions' references. They store a value per pair and channel."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pointcarlo.ops._rows import Rows, row_of_each


def pair_offsets(rows: Rows, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each pair's row, and its offset in radii."""
    row = row_of_each(rows.splits, len(rows.indices))
    scales = (rows.sign / rows.radii).to(dtype)[rows.batch[row], None]
    return row, (rows.points[rows.indices] - rows.centres[row]).to(dtype) * scales


def with_gradients(
    function: Callable[[Sequence[Tensor]], Tensor], parameters: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """`function(parameters)`, then the gradients of the parameters for an output gradient."""
    with torch.enable_grad():
        leaves = [parameter.detach().requires_grad_() for parameter in parameters]
        out = function(leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, grad.to(out.dtype))
