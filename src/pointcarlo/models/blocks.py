"""Layers that the networks share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pointcarlo.nn import BasisConv
from pointcarlo.ops.norm.api import padded_batch_norm
from pointcarlo.ops.runtime import padding
from pointcarlo.ops.runtime.products import product_rows, with_rows
from pointcarlo.structures import Neighbors


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that also trains on one row or none, as a coarse level or a last batch may be."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return torch.nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class PointLinear(nn.Linear):
    """A linear layer on [points, channels], whose speed does not suffer from a changing count."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # a graph would be specialised on the count
            return super().forward(input)
        count, device = input.shape[0], input.device.type
        is_cast = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if is_cast else input.dtype
        if (rows := product_rows(count, input, dtype)) == count:
            return super().forward(input)
        return super().forward(with_rows(input, rows))[:count]


class ReLU(nn.ReLU):
    """In place, except on a view, which is what a backward hook makes of a module's input."""

    def forward(self, input: Tensor) -> Tensor:
        return (
            input.relu()
            if torch.compiler.is_compiling() or input._base is not None
            else input.relu_()
        )


class _Activation(nn.Sequential):
    """In a CUDA graph, the norm's kernels apply the ReLU too."""

    def forward(self, input: Tensor) -> Tensor:
        if padding.active() and [*map(type, self)] == [BatchNorm, ReLU, nn.Dropout]:
            norm: Any = self[0]
            if norm.training and norm.track_running_stats and norm.momentum is not None:
                state = norm.running_mean, norm.running_var, norm.weight, norm.bias
                out = padded_batch_norm(input, *state, True, norm.momentum, norm.eps, relu=True)
                if out is not None:
                    norm.num_batches_tracked.add_(1)
                    return self[2](out)
        return super().forward(input)


def activation(channels: int, dropout: float = 0.0) -> nn.Sequential:
    """Batch norm, ReLU and dropout."""
    return _Activation(BatchNorm(channels), ReLU(inplace=True), nn.Dropout(dropout))


def dense(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        PointLinear(in_channels, out_channels, bias=False), activation(out_channels)
    )


class ConvBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, weighting: str) -> None:
        super().__init__()
        self.conv = BasisConv(in_channels, out_channels, weighting=weighting)
        self.activation = activation(out_channels)

    def forward(self, features: Tensor, neighbors: Neighbors) -> Tensor:
        return self.activation(self.conv(features, neighbors))


def check_levels(spacings: Sequence[float], width: int) -> None:
    if not spacings or not all(fine < coarse for fine, coarse in pairwise([0, *spacings])):
        raise ValueError(f"spacings must be positive and increasing, got {spacings}")
    if width < 2 or width % 2:
        raise ValueError(f"width must be a positive even number, got {width}")


def per_cloud(scores: Tensor, owners: Tensor, num_clouds: int) -> Tensor:
    """Row i of `scores` becomes row `owners[i]`. Clouds that own none get zeros."""
    if (is_true := padding.is_true_row(owners)) is not None:
        scores = scores.where(is_true[:, None], 0)
    # No two true rows share an owner, so the order of adding does not matter.
    return scores.new_zeros(num_clouds, scores.shape[1]).index_add(0, owners, scores)


def head(in_channels: int, hidden: int, num_classes: int, dropout: float) -> nn.Sequential:
    """Two hidden layers, the second half as wide, and one score per class."""
    return nn.Sequential(
        PointLinear(in_channels, hidden),
        activation(hidden, dropout),
        PointLinear(hidden, hidden // 2),
        activation(hidden // 2, dropout),
        PointLinear(hidden // 2, num_classes),
    )
