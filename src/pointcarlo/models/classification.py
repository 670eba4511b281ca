"""The paper's classifiers. Radii are relative to each cloud's size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointcarlo.hierarchy import Hierarchy
from pointcarlo.models.blocks import BatchNorm, activation, head, per_cloud
from pointcarlo.models.registry import register
from pointcarlo.models.table import INPUT, WHOLE_CLOUD, Row, Trunk
from pointcarlo.structures import Clouds

# The last level is one point per cloud.
_SPACINGS = (0.1, 0.4, WHOLE_CLOUD)


class _Branch(nn.Module):
    """A trunk that ends on the last level, and the head that scores each cloud from it."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        rows: Sequence[Row],
        weighting: str,
        dropout: float,
        head_dropout: float,
    ) -> None:
        super().__init__()
        self.trunk = Trunk(in_channels, rows, weighting, dropout)
        width = self.trunk.out_channels
        self.head = nn.Sequential(
            activation(width, dropout),
            BatchNorm(width),
            head(width, width // 2, num_classes, head_dropout),
        )

    def forward(self, features: Tensor, levels: Hierarchy) -> Tensor:
        scores = self.head(self.trunk(features, levels))
        last = levels[len(_SPACINGS)]
        # The level keeps the input's order of points, which need not be the order of clouds.
        return per_cloud(scores, last.batch, last.num_clouds)


@register
class MCClassS(nn.Module):
    """The paper's small classifier. It has three convolutions, each onto the next level.

    `network(features, clouds)` takes features [N, in_channels] and returns scores [num_clouds,
    num_classes], which are zero for an empty cloud. Its radii are relative to each cloud's size.

    Args:
        width: The number of channels after the first convolution.
        weighting: The pair weighting of every convolution.
        dropout: The fraction of values that are dropped between the convolutions.
        head_dropout: The fraction of values that are dropped in the final layers.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 64,
        weighting: str = "mc",
        dropout: float = 0.0,
        head_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        k = width
        rows = [
            Row("c1", INPUT, None, (0, 1), 0.2, 0.2, multi=k),
            Row("c2", "c1", 2 * k, (1, 2), 0.8, 0.2),
            Row("c3", "c2", 4 * k, (2, 3), WHOLE_CLOUD, 0.2),
        ]
        self.branch = _Branch(in_channels, num_classes, rows, weighting, dropout, head_dropout)

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        return self.branch(features, Hierarchy(clouds, _SPACINGS, relative=True))


@register
class MCClass(nn.Module):
    """The paper's classifier that also convolves within each level.

    It is made and called like `MCClassS`.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 32,
        weighting: str = "mc",
        dropout: float = 0.0,
        head_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        k = width
        rows = [
            Row("c1", INPUT, None, (0, 0), 0.1, 0.25, multi=k),
            Row("p1", "c1", 2 * k, (0, 1), 0.2, 0.2),
            Row("c2", "p1", None, (1, 1), 0.4, 0.25),
            Row("p2", "p1 c2", 8 * k, (1, 2), 0.8, 0.2),
            Row("c3", "p2", None, (2, 2), 1.1, 0.25),
            Row("p3", "p2 c3", 32 * k, (2, 3), WHOLE_CLOUD, 0.2),
        ]
        self.branch = _Branch(in_channels, num_classes, rows, weighting, dropout, head_dropout)

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        return self.branch(features, Hierarchy(clouds, _SPACINGS, relative=True))


@register
class MCClassH(nn.Module):
    """The paper's classifier with two branches, whose scores are added.

    One branch starts from the input points, and the other from level 1. In training, a third of the
    batches use only the first branch and a third only the second, with its scores doubled. It is
    made and called like `MCClassS`.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 32,
        weighting: str = "mc",
        dropout: float = 0.0,
        head_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        k = width
        fine = [
            Row("c1", INPUT, None, (0, 0), 0.1, 0.25, multi=k),
            Row("p1", "c1", 2 * k, (0, 1), 0.2, 0.2),
            Row("c2", "p1", 2 * k, (1, 1), 0.4, 0.25),
            Row("p2", "p1 c2", 8 * k, (1, 2), 0.8, 0.2),
            Row("c3", "p2", 8 * k, (2, 2), 1.2, 0.25),
            Row("p3", "p2 c3", 32 * k, (2, 3), WHOLE_CLOUD, 0.2),
        ]
        coarse = [
            Row("c2", INPUT, None, (1, 1), 0.4, 0.25, multi=2 * k),
            Row("p2", "c2", 8 * k, (1, 2), 0.8, 0.2),
            *fine[-2:],
        ]
        self.fine = _Branch(in_channels, num_classes, fine, weighting, dropout, head_dropout)
        self.coarse = _Branch(in_channels, num_classes, coarse, weighting, dropout, head_dropout)

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        levels = Hierarchy(clouds, _SPACINGS, relative=True)
        fine = self.fine(features, levels)
        coarse = self.coarse(features[levels.indices(1)], levels)
        fine_share = torch.randint(3, (), device=fine.device) if self.training else 1
        return fine_share * fine + (2 - fine_share) * coarse
