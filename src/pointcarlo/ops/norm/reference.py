import torch
from torch import Tensor


def moments(
    values: Tensor, count: Tensor, running_mean: Tensor | None, running_var: Tensor | None,
    momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    """float32 [2, C]: the mean, and one over the deviation. Also moves the running statistics."""
    variance, mean = torch.var_mean(values[:count].float(), 0, correction=0)
    if running_mean is not None and running_var is not None:
        running_mean += momentum * (mean - running_mean)
        running_var += momentum * (variance * count / (count - 1) - running_var)
    return torch.stack([mean, (variance + eps).rsqrt()])


def normalize(
    values: Tensor, count: Tensor, moments: Tensor, weight: Tensor, bias: Tensor, relu: bool
) -> Tensor:
    out = (values - moments[0]) * moments[1] * weight + bias
    out[count:] = 0
    return (out.relu() if relu else out).to(values.dtype)


def gradients(
    grad_out: Tensor, values: Tensor, count: Tensor, moments: Tensor, weight: Tensor, bias: Tensor,
    relu: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """Of the values, the weight and the bias."""
    standard, grad = (values[:count] - moments[0]) * moments[1], grad_out[:count].float()
    if relu:
        grad = grad * (standard * weight + bias > 0)
    grad_weight, grad_bias = (grad * standard).sum(0), grad.sum(0)
    grad_values = torch.zeros_like(values)
    grad_values[:count] = (
        (grad - (grad_bias + standard * grad_weight) / count) * weight * moments[1]
    )
    return grad_values, grad_weight, grad_bias
