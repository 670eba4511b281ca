"""A BasisConv classifier on the Poisson-disk hierarchy."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pointcarlo.hierarchy import Hierarchy
from pointcarlo.models.blocks import ConvBlock, check_levels, dense, head, per_cloud
from pointcarlo.models.registry import register
from pointcarlo.ops.runtime.padding import chosen_rows, is_true_row
from pointcarlo.structures import Clouds

# Radii, in spacings of the level that a convolution ends on. Saved models depend on these values.
_DOWN_RADIUS = 2.0
_WITHIN_RADIUS = 2.5


@register
class Encoder(nn.Module):
    """A classifier of `BasisConv` layers, which gives every cloud one score for each class.

    `network(features, clouds)` takes features [N, in_channels] and returns scores [num_clouds,
    num_classes], which are zero for an empty cloud.

    Args:
        spacings: The Poisson-disk spacing of each level, in the coordinates' units. All radii
            follow from them. The default suits shapes of size 1.
        width: The number of channels on the finest level, which must be even. Each further level
            doubles it.
        weighting: The pair weighting of every convolution.
        head_dropout: The fraction of values that are dropped in the final layers.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        spacings: Sequence[float] = (0.05, 0.1, 0.2),
        width: int = 64,
        weighting: str = "normalized",
        head_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_levels(spacings, width)
        self.spacings = tuple(spacings)
        widths = [width // 2 * 2**level for level in range(len(spacings) + 1)]
        last = widths[-1]
        self.embed = dense(in_channels, widths[0])
        self.down = nn.ModuleList(ConvBlock(*step, weighting) for step in pairwise(widths))
        self.within = nn.ModuleList(ConvBlock(size, size, weighting) for size in widths[1:])
        self.widen = dense(last, 4 * last)
        self.head = head(4 * last, 2 * last, num_classes, head_dropout)

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        # A search waits for the GPU, so all of them come before any layer is queued.
        levels = Hierarchy(clouds, self.spacings)
        searches = [
            (
                levels.neighbors(fine, fine + 1, spacing * _DOWN_RADIUS),
                levels.neighbors(fine + 1, fine + 1, spacing * _WITHIN_RADIUS),
            )
            for fine, spacing in enumerate(self.spacings)
        ]
        # Empty clouds must not reach the head, whose batch norm would count them.
        owners = levels[-1].batch
        is_present = owners.new_zeros(clouds.num_clouds, dtype=torch.bool).index_fill_(0, owners, 1)
        present = chosen_rows(is_present)
        features = self.embed(features)
        for down, within, (between, around) in zip(self.down, self.within, searches, strict=True):
            features = down(features, between)
            features = features + within(features, around)

        features = self.widen(features)
        wide = features.to(torch.promote_types(features.dtype, torch.float32))
        # They follow a ReLU, so zero is a floor.
        if (is_true := is_true_row(wide)) is not None:
            wide = wide * is_true[:, None]
        greatest = wide.new_zeros(clouds.num_clouds, wide.shape[1])
        greatest = greatest.scatter_reduce(0, owners[:, None].expand_as(wide), wide, "amax")
        scores = self.head(greatest.index_select(0, present).to(features.dtype))
        return per_cloud(scores, present, clouds.num_clouds)
