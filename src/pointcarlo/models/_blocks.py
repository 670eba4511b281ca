"""Per-point layers that the networks share."""

import torch
from torch import Tensor, nn


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that also trains on one row or none, as a coarse level or a last batch may be."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return torch.nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def activation(channels: int, dropout: float = 0.0) -> nn.Sequential:
    """Batch norm, ReLU and dropout."""
    return nn.Sequential(BatchNorm(channels), nn.ReLU(inplace=True), nn.Dropout(dropout))


def head(in_channels: int, hidden: int, num_classes: int, dropout: float) -> nn.Sequential:
    """Two hidden layers, the second half as wide, and one score per class."""
    return nn.Sequential(
        nn.Linear(in_channels, hidden),
        activation(hidden, dropout),
        nn.Linear(hidden, hidden // 2),
        activation(hidden // 2, dropout),
        nn.Linear(hidden // 2, num_classes),
    )
