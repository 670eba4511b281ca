"""A BasisConv U-Net on the Poisson-disk hierarchy."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pointcarlo.hierarchy import Hierarchy
from pointcarlo.models._blocks import ConvBlock, PointLinear, check_levels, dense
from pointcarlo.models._registry import register
from pointcarlo.structures import Clouds, Neighbors

# Radii, in spacings of the coarser of the two levels. Every point has a coarser point within one
# spacing, so no neighbourhood is empty. Saved models depend on these values.
_INPUT_RADIUS = 2.0
WITHIN_RADIUS = 2.5
_BETWEEN_RADIUS = 1.5


@register
class UNet(nn.Module):
    """Gives every point one score per class.

    `model(features, clouds)` takes features [N, in_channels] and returns [N, num_classes].

    Args:
        spacings: The Poisson-disk spacing of each level, in the coordinates' units. All radii
            follow from them. The default suits airborne scans in metres.
        width: Channels on the finest level, an even number. Each further level adds half as many.
        weighting: The pair weighting on the sampled levels. The input is always averaged: its
            density has no bound, and a density estimate costs its square.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        spacings: Sequence[float] = (0.4, 0.8, 1.6, 3.2),
        width: int = 32,
        weighting: str = "normalized",
    ) -> None:
        super().__init__()
        check_levels(spacings, width)
        self.spacings = tuple(spacings)
        half = width // 2
        widths = [width + half * level for level in range(len(spacings))]
        steps = list(pairwise(widths))

        self.embed = dense(in_channels, half)
        self.down = nn.ModuleList(
            [ConvBlock(half, width, "average"), *(ConvBlock(*step, weighting) for step in steps)]
        )
        self.encode = nn.ModuleList(ConvBlock(channels, channels, weighting) for channels in widths)
        self.up: Any = nn.ModuleList(
            [
                _Up(width, half, width, weighting),
                *(_Up(coarse, fine, fine, weighting) for fine, coarse in steps),
            ]
        )
        self.decode = nn.ModuleList(ConvBlock(fine, fine, weighting) for fine, _ in steps)
        self.head = nn.Sequential(dense(width, width), PointLinear(width, num_classes))

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        levels = Hierarchy(clouds, self.spacings)
        neighbors = levels.neighbors(1, 0, self.spacings[0] * _INPUT_RADIUS)
        coarse, embedded = self._trunk(features, levels)
        return self.head(self.up[0](coarse, embedded, neighbors))

    def _scores_in_parts(
        self, features: Tensor, clouds: Clouds, parts: Iterable[Tensor]
    ) -> Iterator[Tensor]:
        """In eval mode, the result of `forward` at each part's rows, with no work on other rows.

        In a dense scan, the last layers take half of the time and memory.
        """
        levels = Hierarchy(clouds, self.spacings)
        coarse, embedded = self._trunk(features, levels)
        for rows in parts:
            neighbors = levels._neighbors_of_rows(1, rows, self.spacings[0] * _INPUT_RADIUS)
            yield self.head(self.up[0](coarse, embedded.index_select(0, rows), neighbors))

    def _trunk(self, features: Tensor, levels: Hierarchy) -> tuple[Tensor, Tensor]:
        """What the last step up takes: features on level 1, and those of the input points."""
        # A search waits for the GPU, so all of them come before any layer is queued.
        down, within, up = [], [], {}
        for fine, spacing in enumerate(self.spacings):
            between = spacing * (_BETWEEN_RADIUS if fine else _INPUT_RADIUS)
            down.append(levels.neighbors(fine, fine + 1, between))
            within.append(levels.neighbors(fine + 1, fine + 1, spacing * WITHIN_RADIUS))
            if fine:
                up[fine] = levels.neighbors(fine + 1, fine, between)

        features = self.embed(features)
        skips = []
        for step in range(len(self.spacings)):
            skips.append(features)
            features = self.down[step](features, down[step])
            features = features + self.encode[step](features, within[step])
        for step in reversed(up):
            features = self.up[step](self.up[step].narrow(features), skips.pop(), up[step])
            features = features + self.decode[step - 1](features, within[step - 1])
        return self.up[0].narrow(features), skips.pop()


class _Up(nn.Module):
    """Carries coarse features to the finer level and mixes them with that level's own."""

    def __init__(self, coarse: int, skip: int, out_channels: int, weighting: str) -> None:
        super().__init__()
        # The convolution pays per fine point, so the channels are cut on the coarse ones.
        self.narrow = dense(coarse, skip)
        self.conv = ConvBlock(skip, out_channels, weighting)
        self.mix = dense(out_channels + skip, out_channels)

    def forward(self, narrowed: Tensor, skip: Tensor, neighbors: Neighbors) -> Tensor:
        return self.mix(torch.cat([self.conv(narrowed, neighbors), skip], dim=1))
