"""Batch norm in training, and a ReLU, on rows of which only the first count: see `padding`."""

from typing import Any

import torch
from torch import Tensor

from pointcarlo.ops.runtime import padding
from pointcarlo.ops.runtime.dispatch import kernels


def padded_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    relu: bool = False,
) -> Tensor | None:
    """Takes `F.batch_norm`'s arguments. None where that is right as it is."""
    current = padding.active()
    if not current or not training or (count := current.true_rows(len(input), least=2)) is None:
        return None
    if input.ndim != 2 or input.dtype == torch.float64:
        raise padding.NotReplayableError(f"it normalises {input.ndim} axes of {input.dtype}")
    channels = input.shape[1]
    weight = input.new_ones(channels, dtype=torch.float32) if weight is None else weight
    bias = torch.zeros_like(weight) if bias is None else bias
    running = running_mean, running_var, momentum
    return _BatchNorm.apply(input.contiguous(), weight, bias, count, running, eps, relu)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, bias: Tensor, count: Tensor, running: tuple,
        eps: float, relu: bool,
    ) -> Tensor:  # fmt: skip
        backend = kernels("norm", values)
        moments = backend.moments(values, count, *running, eps)
        ctx.save_for_backward(values, count, moments, weight, bias)
        ctx.relu = relu
        return backend.normalize(values, count, moments, weight, bias, relu)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple:
        backend = kernels("norm", grad_out)
        grads = backend.gradients(grad_out.contiguous(), *ctx.saved_tensors, ctx.relu)
        return *grads, None, None, None, None
