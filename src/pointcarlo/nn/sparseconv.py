import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.ops.sparseconv.api import sparse_conv
from pointcarlo.ops.sparseconv.maps import KernelMap, checked_kernel


class SparseConv(nn.Module):
    """A convolution on sparse voxels, called as `layer(features, kernel_map)`.

    The map decides whether it is submanifold, strided, transposed or inverse, and has the stride,
    the padding and the dilation. The parameters are `weight` [out_channels, *kernel_size,
    in_channels] and `bias` [out_channels]. They start as those of torch's dense convolution do.

    Args:
        in_channels: features per source voxel.
        out_channels: features per query.
        kernel_size: a number for three axes, or one number for each axis, such as (3, 3).
        bias: whether a learned vector is added to every output.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int] = 3,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = check.integer("in_channels", in_channels, 1)
        self.out_channels = check.integer("out_channels", out_channels, 1)
        dims = len(kernel_size) if isinstance(kernel_size, Sequence) else 3
        if not 1 <= dims <= 3:
            raise ValueError(f"kernel_size must have 1 to 3 axes, not {kernel_size}")
        self.kernel_size = checked_kernel(kernel_size, dims)
        check.instance("bias", bias, bool)
        shape = self.out_channels, *self.kernel_size, self.in_channels
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws every parameter uniformly within 1 / sqrt(in_channels × taps) of zero."""
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, features: Tensor, kernel_map: KernelMap) -> Tensor:
        """[sources, in_channels] to [queries, out_channels]."""
        check.instance("kernel_map", kernel_map, KernelMap)
        if kernel_map.kernel_size != self.kernel_size:
            raise ValueError(
                f"kernel_map has the kernel size {kernel_map.kernel_size}, but the layer has "
                f"{self.kernel_size}"
            )
        return sparse_conv(features, kernel_map, self.weight, self.bias)

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, kernel_size={self.kernel_size}, bias={self.bias is not None}"
