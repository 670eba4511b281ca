"""The U-Net's layers as they label: each norm is folded into the weights before it.

On the CPU, a layer with its bias, ReLU and residual is then one kernel.
"""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pointcarlo.models.blocks import BatchNorm, ConvBlock, PointLinear, ReLU
from pointcarlo.nn import BasisConv
from pointcarlo.ops.conv.checks import checked_features, padded
from pointcarlo.ops.conv.rows import rows_of
from pointcarlo.ops.conv.weights import shared_weights
from pointcarlo.ops.runtime.splits import LONGEST_ROW
from pointcarlo.structures import Neighbors

if TYPE_CHECKING:
    from pointcarlo.ops.basisconv.cpu_mixing import Mixing


@torch.no_grad()
def fold_norms(network: nn.Module) -> None:
    """Changes a float32 network in eval mode. Layers that a user has changed or hooked stay."""
    for name, child in network.named_children():
        if type(child) is ConvBlock and _can_fold(child, BasisConv):
            setattr(network, name, FoldedConv(child))
        elif type(child) is nn.Sequential and _can_fold(child, PointLinear):
            setattr(network, name, FoldedDense(child))
        else:
            fold_norms(child)


def _can_fold(block: nn.Module, first: type) -> bool:
    layers: list[Any] = [each for each in block.modules() if not any(each.children())]
    return (
        [type(layer) for layer in layers] == [first, BatchNorm, ReLU, nn.Dropout]
        and getattr(layers[0], "bias", None) is None
        and layers[1].affine
        and layers[1].running_mean is not None
        and not any(each._forward_hooks or each._forward_pre_hooks for each in block.modules())
    )


def _folded(weight: Tensor, norm: Any) -> tuple[nn.Parameter, nn.Parameter]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight = weight * scale.view(-1, *[1] * (weight.ndim - 1))
    return nn.Parameter(weight), nn.Parameter(norm.bias - norm.running_mean * scale)


def _suits_kernels(*features: Tensor) -> bool:
    is_plain = all(each.is_cpu and each.dtype == torch.float32 for each in features)
    return is_plain and not torch.is_autocast_enabled("cpu")


class FoldedDense(nn.Module):
    """Takes features, or two to be joined side by side."""

    def __init__(self, dense: Any) -> None:
        super().__init__()
        self.weight, self.bias = _folded(dense[0].weight, dense[1][0])

    @cached_property
    def _mixing(self) -> "Mixing":
        from pointcarlo.ops.basisconv.cpu_mixing import Mixing

        return Mixing.of(self.weight, self.bias, 0.0)

    def forward(self, *parts: Tensor) -> Tensor:
        if (width := sum(part.shape[1] for part in parts)) != self.weight.shape[1]:
            raise ValueError(f"features has {width} channels, not {self.weight.shape[1]}")
        if _suits_kernels(*parts):
            from pointcarlo.ops.basisconv.cpu_mixing import linear

            return linear([part.contiguous() for part in parts], self._mixing)
        weights = self.weight.split([part.shape[1] for part in parts], dim=1)
        out = nn.functional.linear(parts[0], weights[0], self.bias)
        for part, weight in zip(parts[1:], weights[1:], strict=True):
            out.addmm_(part.to(out.dtype), weight.T.to(out.dtype))
        return out.relu_()


class FoldedConv(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.conv: BasisConv = copy.copy(block.conv)
        self.conv._parameters = dict(block.conv._parameters)  # another block may share the layer
        self.conv.weight, self.bias = _folded(block.conv.weight, block.activation[0])

    @cached_property
    def _mixing(self) -> "Mixing":
        from pointcarlo.ops.basisconv.cpu import CHANNEL_MULTIPLE
        from pointcarlo.ops.basisconv.cpu_mixing import Mixing

        missing = -self.conv.in_channels % CHANNEL_MULTIPLE
        return Mixing.of(
            nn.functional.pad(self.conv.weight, (0, missing)).mT.flatten(1), self.bias, 0.0
        )

    def forward(self, features: Tensor, neighbors: Neighbors, residual: bool = False) -> Tensor:
        """With `residual`, the features are added to the result."""
        conv = self.conv
        if conv.fade or neighbors._longest > LONGEST_ROW or not _suits_kernels(features):
            out = conv(features, neighbors).add_(self.bias).relu_()
            return out.add_(features) if residual else out

        from pointcarlo.ops.basisconv.cpu import CHANNEL_MULTIPLE
        from pointcarlo.ops.basisconv.cpu_fused import convolve

        features = checked_features(features, neighbors, conv.in_channels, conv.weight)
        weights = None
        if conv.weighting not in ("normalized", "average"):
            weights = shared_weights(neighbors, conv.weighting, conv.window, False, features).plain
        return convolve(
            rows_of(neighbors),
            weights,
            padded(features, torch.float32, CHANNEL_MULTIPLE),
            conv.basis.contiguous(),
            self._mixing,
            window=conv.window if conv.weighting == "normalized" else None,
            residual=features if residual else None,
        )
