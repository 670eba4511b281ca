"""Layers that the networks share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pointcarlo.nn import BasisConv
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


def activation(channels: int, dropout: float = 0.0) -> nn.Sequential:
    """Batch norm, ReLU and dropout."""
    return nn.Sequential(BatchNorm(channels), ReLU(inplace=True), nn.Dropout(dropout))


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


def head(in_channels: int, hidden: int, num_classes: int, dropout: float) -> nn.Sequential:
    """Two hidden layers, the second half as wide, and one score per class."""
    return nn.Sequential(
        PointLinear(in_channels, hidden),
        activation(hidden, dropout),
        PointLinear(hidden, hidden // 2),
        activation(hidden // 2, dropout),
        PointLinear(hidden // 2, num_classes),
    )
