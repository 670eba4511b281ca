import math

import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.ops.basisconv.api import BASES
from pointcarlo.ops.basisconv.kernel_points import spread_points
from pointcarlo.ops.conv.autograd import convolve
from pointcarlo.ops.conv.checks import checked_features
from pointcarlo.ops.conv.weights import shared_weights
from pointcarlo.ops.density.api import check_weighting
from pointcarlo.structures import Neighbors

_WINDOW = 0.25


class KPConv(nn.Module):
    """The rigid kernel point convolution of Thomas et al. (2019).

    Let u be the offset from query x to source j, divided by the radius, and w the pair's weight.
    Then:

        h(u)[k] = max(0, 1 - |u - kernel_points[k]| / 0.48)
        out[x, o] = sum over j, k and c of  w * weight[o, k, c] * h(u)[k] * f[j, c]

    The only parameter is `weight` [out_channels, K, in_channels], and the output has no bias. The
    buffer `kernel_points` [K, 3] is saved with the weight, but is not learnt. Its first point is at
    the centre, and the others are spread evenly at 0.66 radii, so one layer serves any radius.

    Args:
        in_channels: The number of features of each source point.
        out_channels: The number of features of each query.
        kernel_points: The number K of kernel points, at most 32. Any number up to 16 takes the same
            time.
        weighting: One of "mc", "normalized", "average" and "sum", as in `ops.pair_weights`.
    """

    kernel_points: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_points: int = 15,
        weighting: str = "sum",
    ) -> None:
        super().__init__()
        self.in_channels = check.integer("in_channels", in_channels, 1)
        self.out_channels = check.integer("out_channels", out_channels, 1)
        count = check.integer("kernel_points", kernel_points, 1)
        if count > BASES[-1]:
            raise ValueError(f"kernel_points must be at most {BASES[-1]}, not {count}")
        self.weighting = check_weighting(weighting)
        self.weight = nn.Parameter(torch.empty(self.out_channels, count, self.in_channels))
        self.register_buffer("kernel_points", torch.empty(count, 3))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight, and puts the kernel points in their places."""
        nn.init.normal_(self.weight, std=math.sqrt(1 / self.weight[0].numel()))
        self.kernel_points.copy_(torch.from_numpy(spread_points(len(self.kernel_points))))

    def forward(self, features: Tensor, neighbors: Neighbors) -> Tensor:
        """Maps features [sources, in_channels] to [queries, out_channels].

        A query with no neighbours gives 0.
        """
        features = checked_features(features, neighbors, self.in_channels, self.weight)
        weights = shared_weights(neighbors, self.weighting, _WINDOW, False, features)
        count = self.weight.shape[1]
        spare = (BASES[0] if count <= BASES[0] else BASES[1]) - count  # points of weight 0
        basis = nn.functional.pad(self.kernel_points.detach().T, (0, spare))
        parameters = basis, nn.functional.pad(self.weight, (0, 0, 0, spare))
        return convolve("basis", features, neighbors, weights, parameters, self.out_channels)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_points={len(self.kernel_points)}"
        return f"{sizes}, weighting={self.weighting!r}"
