"""The trunk of an MCConv network, built from a table with one row per convolution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointcarlo.hierarchy import Hierarchy
from pointcarlo.models.blocks import PointLinear, activation
from pointcarlo.nn import MCConv

# A relative radius that spans any cloud from any of its points.
WHOLE_CLOUD = math.sqrt(3) + 0.1
INPUT = "input"


class Row(NamedTuple):
    """One convolution, and the per-point layers before it.

    Attributes:
        reads: Earlier rows, or INPUT, separated by spaces. Their raw outputs are concatenated
            and, unless they are the input, activated.
        linear: Where given, the width of a linear layer and a second activation.
        levels: The source and the query level.
        multi: Where given, the output channels of a multi-feature convolution.
    """

    name: str
    reads: str
    linear: int | None
    levels: tuple[int, int]
    radius: float
    window: float
    multi: int | None = None


class Trunk(nn.Module):
    """Runs the rows in order and returns the last one's raw output."""

    def __init__(
        self, in_channels: int, rows: Sequence[Row], weighting: str, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.rows = tuple(rows)
        self.before = nn.ModuleDict()
        self.convs = nn.ModuleDict()
        widths = {INPUT: in_channels}
        for row in rows:
            width = sum(widths[name] for name in row.reads.split())
            layers: list[nn.Module] = [] if row.reads == INPUT else [activation(width, dropout)]
            if row.linear is not None:
                layers += [PointLinear(width, row.linear), activation(row.linear, dropout)]
                width = row.linear
            self.before[row.name] = nn.Sequential(*layers)
            self.convs[row.name] = MCConv(width, row.multi, weighting=weighting, window=row.window)
            widths[row.name] = row.multi or width
        self.out_channels = widths[rows[-1].name]

    def forward(self, features: Tensor, levels: Hierarchy) -> Tensor:
        # A search waits for the GPU, so all of them come before any layer is queued.
        searches = [levels.neighbors(*row.levels, row.radius) for row in self.rows]
        outputs = {INPUT: features}
        for row, neighbors in zip(self.rows, searches, strict=True):
            parts = [outputs[name] for name in row.reads.split()]
            joined = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
            outputs[row.name] = self.convs[row.name](self.before[row.name](joined), neighbors)
        return outputs[self.rows[-1].name]
