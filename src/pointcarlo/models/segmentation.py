"""The paper's networks that give every point a class."""

import torch
from torch import Tensor, nn

from pointcarlo.hierarchy import Hierarchy
from pointcarlo.models.blocks import activation, head
from pointcarlo.models.registry import register
from pointcarlo.models.table import INPUT, WHOLE_CLOUD, Row, Trunk
from pointcarlo.ops.runtime.padding import any_of
from pointcarlo.structures import Clouds


@register
class MCSeg(nn.Module):
    """The paper's network that labels the parts of shapes.

    `network(features, clouds, categories=None)` takes features [N, in_channels] and returns scores
    [N, num_classes]. `categories` says what kind of shape each cloud is, as [num_clouds] in int64.
    If you give it in training, give it in prediction too. The radii are relative to each cloud's
    size.

    Args:
        width: The number of channels after the first convolution.
        num_categories: The number of kinds of shape.
        weighting: The pair weighting of every convolution.
        dropout: The fraction of values that are dropped between the convolutions.
        head_dropout: The fraction of values that are dropped in the final layers.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 32,
        num_categories: int = 16,
        weighting: str = "mc",
        dropout: float = 0.0,
        head_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        k = width
        rows = [
            Row("c1", INPUT, None, (0, 0), 0.03, 0.25, multi=k),
            Row("p1", "c1", 2 * k, (0, 1), 0.05, 0.2),
            Row("c2", "p1", None, (1, 1), 0.1, 0.25),
            Row("p2", "p1 c2", 4 * k, (1, 2), 0.2, 0.2),
            Row("c3", "p2", None, (2, 2), 0.4, 0.25),
            Row("p3", "p2 c3", 8 * k, (2, 3), 0.8, 0.2),
            Row("c4", "p3", None, (3, 3), WHOLE_CLOUD, 0.25),
            Row("u3", "p3 c4", None, (3, 2), WHOLE_CLOUD, 0.25),
            Row("d3", "u3 p2 c3", 8 * k, (2, 2), 0.4, 0.25),
            Row("u2", "d3", None, (2, 1), 0.2, 0.25),
            Row("d2", "u2 p1 c2", 4 * k, (1, 1), 0.1, 0.25),
            Row("ua", "d2", None, (1, 0), 0.05, 0.25),
            Row("ub", "d3", None, (2, 0), 0.2, 0.25),
            Row("d1", "ua ub c1", 4 * k, (0, 0), 0.03, 0.25),
        ]
        self.num_categories = num_categories
        self.trunk = Trunk(in_channels, rows, weighting, dropout)
        self.activation = activation(4 * k, dropout)
        self.head = head(num_categories + 4 * k, 4 * k, num_classes, head_dropout)

    def forward(self, features: Tensor, clouds: Clouds, categories: Tensor | None = None) -> Tensor:
        one_hot = self._one_hot(categories, clouds)
        levels = Hierarchy(clouds, [0.025, 0.1, 0.4], relative=True)
        features = self.activation(self.trunk(features, levels))
        return self.head(torch.cat([one_hot[clouds.batch].to(features.dtype), features], dim=1))

    def _one_hot(self, categories: Tensor | None, clouds: Clouds) -> Tensor:
        if categories is None:
            return clouds.points.new_zeros(clouds.num_clouds, self.num_categories)
        one_hot = categories[..., None] == torch.arange(
            self.num_categories, device=categories.device
        )
        if categories.shape != (clouds.num_clouds,) or any_of(~one_hot.any(dim=1)):
            raise ValueError(
                f"categories must hold one integer from 0 to {self.num_categories - 1} "
                f"for each of the {clouds.num_clouds} clouds"
            )
        return one_hot


@register
class MCSegScanNet(nn.Module):
    """The paper's network that labels indoor scenes. Their coordinates must be in metres.

    `network(features, clouds)` takes features [N, in_channels] and returns scores [N, num_classes].
    Its keywords mean the same as those of `MCSeg`.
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
            Row("p0", INPUT, None, (0, 1), 0.1, 0.2, multi=k),
            Row("c1", "p0", None, (1, 1), 0.4, 0.25),
            Row("p1", "p0 c1", 2 * k, (1, 2), 0.4, 0.2),
            Row("c2", "p1", None, (2, 2), 0.8, 0.25),
            Row("p2", "p1 c2", 4 * k, (2, 3), 0.8, 0.2),
            Row("c3", "p2", None, (3, 3), 1.6, 0.25),
            Row("p3", "p2 c3", 8 * k, (3, 4), 1.6, 0.2),
            Row("c4", "p3", None, (4, 4), 5.0, 0.25),
            Row("u3", "p3 c4", 8 * k, (4, 3), 1.6, 0.25),
            Row("d3", "u3 p2 c3", 8 * k, (3, 3), 1.6, 0.25),
            Row("u2", "d3", 4 * k, (3, 2), 0.8, 0.25),
            Row("d2", "u2 p1 c2", 4 * k, (2, 2), 0.8, 0.25),
            Row("ua", "d2", 2 * k, (2, 1), 0.4, 0.25),
            Row("ub", "d3", 2 * k, (3, 1), 0.8, 0.25),
            Row("uc", "p3 c4", 2 * k, (4, 1), 1.6, 0.25),
            Row("d1", "uc ub ua p0 c1", 4 * k, (1, 1), 0.4, 0.25),
            Row("u0", "uc ub ua p0 c1 d1", 4 * k, (1, 0), 0.1, 0.25),
        ]
        self.trunk = Trunk(in_channels, rows, weighting, dropout)
        self.head = nn.Sequential(
            activation(4 * k, dropout), head(4 * k, 4 * k, num_classes, head_dropout)
        )

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        return self.head(self.trunk(features, Hierarchy(clouds, [0.1, 0.2, 0.4, 0.8])))
