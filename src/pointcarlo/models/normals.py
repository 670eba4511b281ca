"""The paper's networks for normals. Radii are relative to each cloud's size."""

import math

from torch import Tensor, nn

from pointcarlo.hierarchy import Hierarchy
from pointcarlo.models.registry import register
from pointcarlo.models.table import INPUT, Row, Trunk
from pointcarlo.structures import Clouds


@register
class MCNormS(nn.Module):
    """The paper's small network for normals. It has two convolutions on the input points.

    `network(features, clouds)` takes features [N, in_channels] and returns a direction for each
    point, [N, 3], which is not scaled to unit length. Its radii are relative to each cloud's size.
    """

    def __init__(self, in_channels: int, *, width: int = 32, weighting: str = "mc") -> None:
        super().__init__()
        rows = [
            Row("c1", INPUT, None, (0, 0), 0.15, 0.2, multi=width),
            Row("out", "c1", None, (0, 0), 0.15, 0.2, multi=3),
        ]
        self.trunk = Trunk(in_channels, rows, weighting)

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        return self.trunk(features, Hierarchy(clouds, [], relative=True))


@register
class MCNorm(nn.Module):
    """The paper's encoder and decoder for normals, which sees the whole shape.

    It is made and called like `MCNormS`.
    """

    def __init__(self, in_channels: int, *, width: int = 32, weighting: str = "mc") -> None:
        super().__init__()
        k = width
        rows = [
            Row("c1", INPUT, None, (0, 0), 0.1, 0.25, multi=k),
            Row("p1", "c1", 2 * k, (0, 1), 0.2, 0.2),
            Row("c2", "p1", None, (1, 1), 0.4, 0.25),
            Row("p2", "p1 c2", 4 * k, (1, 2), 0.8, 0.2),
            Row("c3", "p2", None, (2, 2), math.sqrt(3), 0.25),
            Row("u2", "p2 c3", None, (2, 1), 0.8, 0.25),
            Row("d2", "u2 p1 c2", 4 * k, (1, 1), 0.4, 0.25),
            Row("u1", "d2", None, (1, 0), 0.2, 0.25),
            Row("out", "u1 c1", 2 * k, (0, 0), 0.1, 0.25, multi=3),
        ]
        self.trunk = Trunk(in_channels, rows, weighting)

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        return self.trunk(features, Hierarchy(clouds, [0.1, 0.4], relative=True))
