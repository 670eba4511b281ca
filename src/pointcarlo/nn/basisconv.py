import math

import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.ops.basisconv.api import BASES
from pointcarlo.ops.conv.autograd import convolve
from pointcarlo.ops.conv.checks import checked_features
from pointcarlo.ops.conv.weights import shared_weights
from pointcarlo.ops.density.api import check_weighting, check_window
from pointcarlo.structures import Neighbors


class BasisConv(nn.Module):
    """A continuous convolution that mixes all channels, through a few learned basis functions.

    Let u be the offset from query x to source j, divided by the radius, and w the pair's weight.
    Then:

        b(u) = GELU(u @ basis[:3] + basis[3])
        out[x, o] = sum over j, k and c of  w * weight[o, k, c] * b(u)[k] * f[j, c]

    The parameters are `basis` [4, bases] and `weight` [out_channels, bases, in_channels]. The
    output has no bias.

    Args:
        in_channels: The number of features of each source point.
        out_channels: The number of features of each query.
        bases: The number of basis functions, 16 or 32.
        weighting: One of "mc", "normalized", "average" and "sum", as in `ops.pair_weights`.
        window: The width of the density estimate, as a fraction of the radius.
        fade: If true, w is multiplied by (1 - |u|²)², which falls smoothly to 0 at the ball's edge.
            With the weighting "sum", the output is then continuous in the positions.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        bases: int = 16,
        weighting: str = "normalized",
        window: float = 0.25,
        fade: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = check.integer("in_channels", in_channels, 1)
        self.out_channels = check.integer("out_channels", out_channels, 1)
        self.bases = check.integer("bases", bases)
        if self.bases not in BASES:
            raise ValueError(f"bases must be 16 or 32, not {bases}")
        self.weighting = check_weighting(weighting)
        self.window = check_window(window)
        check.instance("fade", fade, bool)
        self.fade = fade
        self.basis = nn.Parameter(torch.empty(4, self.bases))
        self.weight = nn.Parameter(torch.empty(self.out_channels, self.bases, self.in_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Starts with bases that bend inside the ball, so that they differ from each other."""
        nn.init.normal_(self.basis[:3], std=2.0)
        nn.init.uniform_(self.basis[3], -1.0, 1.0)
        nn.init.normal_(self.weight, std=math.sqrt(1 / (self.bases * self.in_channels)))

    def forward(self, features: Tensor, neighbors: Neighbors) -> Tensor:
        """Maps features [sources, in_channels] to [queries, out_channels].

        A query with no neighbours gives 0.
        """
        features = checked_features(features, neighbors, self.in_channels, self.weight)
        weights = shared_weights(neighbors, self.weighting, self.window, self.fade, features)
        parameters = self.basis, self.weight
        return convolve("basis", features, neighbors, weights, parameters, self.out_channels)

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}, bases={self.bases}"
        return f"{channels}, weighting={self.weighting!r}, window={self.window}, fade={self.fade}"
