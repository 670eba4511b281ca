import math

import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.ops.conv.autograd import convolve
from pointcarlo.ops.conv.checks import checked_features
from pointcarlo.ops.conv.weights import shared_weights
from pointcarlo.ops.density.api import check_weighting, check_window
from pointcarlo.ops.mcconv.api import PARAMETER_SHAPES, count_blocks
from pointcarlo.structures import Neighbors


class MCConv(nn.Module):
    """Monte Carlo convolution, whose kernels are small MLPs of a neighbour's offset.

    Let u be the offset from query x to source j, divided by the radius, and w the pair's weight.
    Then:

        MCConv(C):          out[x, c] = sum over j of        w * f[j, c] * g[c](u)
        MCConv(Cin, Cout):  out[x, o] = sum over j and c of  w * f[j, c] * g[o * Cin + c](u)

    Each block of eight kernels g is one MLP, 3 -> 8 -> 8 -> 8, with ReLU after the first two
    layers. The parameters are the weights `w1` [blocks, 8, 3], `w2` and `w3` [blocks, 8, 8], with
    the output axis first, and the biases `b1`, `b2` and `b3` [blocks, 8]. The layer's output has no
    bias.

    Args:
        in_channels: The number of features of each source point.
        out_channels: If None, each channel is filtered on its own. A number mixes the channels,
            which takes `in_channels * out_channels` kernels. For many channels, prefer `BasisConv`.
        weighting: One of "mc", "normalized", "average" and "sum", as in `ops.pair_weights`.
        window: The width of the density estimate, as a fraction of the radius.
        fade: If true, w is multiplied by (1 - |u|²)², which falls smoothly to 0 at the ball's edge.
            With the weighting "sum", the output is then continuous in the positions.
    """

    w1: Tensor
    b1: Tensor
    w2: Tensor
    b2: Tensor
    w3: Tensor
    b3: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        weighting: str = "mc",
        window: float = 0.25,
        fade: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = check.integer("in_channels", in_channels, 1)
        self.out_channels = (
            None if out_channels is None else check.integer("out_channels", out_channels, 1)
        )
        self.weighting = check_weighting(weighting)
        self.window = check_window(window)
        check.instance("fade", fade, bool)
        self.fade = fade
        blocks = count_blocks(self.in_channels, self.out_channels)
        for name, shape in PARAMETER_SHAPES.items():
            self.register_parameter(name, nn.Parameter(torch.empty(blocks, *shape)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Starts with kernels of about unit size, whose ReLU edges lie inside the ball."""
        mixed = 1 if self.out_channels is None else self.in_channels
        nn.init.normal_(self.w1, std=math.sqrt(2))
        nn.init.uniform_(self.b1, -0.5, 0.5)
        nn.init.normal_(self.w2, std=math.sqrt(2 / 8))
        nn.init.uniform_(self.b2, -0.1, 0.1)
        nn.init.normal_(self.w3, std=math.sqrt(1 / (8 * mixed)))
        nn.init.zeros_(self.b3)

    def forward(self, features: Tensor, neighbors: Neighbors) -> Tensor:
        """Maps features [sources, in_channels] to [queries, channels].

        A query with no neighbours gives 0.
        """
        features = checked_features(features, neighbors, self.in_channels, self.w1)
        weights = shared_weights(neighbors, self.weighting, self.window, self.fade, features)
        parameters = self.w1, self.b1, self.w2, self.b2, self.w3, self.b3
        return convolve("mc", features, neighbors, weights, parameters, self.out_channels)

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, weighting={self.weighting!r}, window={self.window}, fade={self.fade}"
