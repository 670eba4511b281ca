"""Autograd for the convolutions' references, which store a value per pair and channel."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def with_gradients(
    function: Callable[[Sequence[Tensor]], Tensor], parameters: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """`function(parameters)`, then the gradients of the parameters for an output gradient."""
    with torch.enable_grad():
        leaves = [parameter.detach().requires_grad_() for parameter in parameters]
        out = function(leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, grad.to(out.dtype))


def with_offset_gradients(
    kernels: Callable[[Tensor], Tensor], offsets: Tensor, factors: Tensor
) -> Tensor:
    """[E, 4]: each pair's `kernels(offset) @ factors`, after its gradient by the offset."""
    values, by_offset = with_gradients(lambda leaves: kernels(leaves[0]), [offsets], factors)
    return torch.cat([by_offset, (values * factors).sum(1, keepdim=True)], dim=1)
