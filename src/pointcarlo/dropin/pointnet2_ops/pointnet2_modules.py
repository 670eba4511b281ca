"""PointNet++'s layers, with the attribute names that the original's checkpoints have."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pointcarlo.dropin.missing import missing_names

from . import pointnet2_utils as utils

__getattr__ = missing_names(__name__)


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    mlp = nn.Sequential()
    for before, after in pairwise(mlp_spec):
        mlp.append(nn.Conv2d(before, after, 1, bias=not bn))
        mlp.extend([nn.BatchNorm2d(after)] if bn else [])
        mlp.append(nn.ReLU(inplace=True))
    return mlp


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several radii. Without `npoint`, it sums up each whole cloud."""

    def __init__(
        self, npoint: int | None, radii: Sequence[Any], nsamples: Sequence[Any],
        mlps: Sequence[Sequence[int]], bn: bool = True, use_xyz: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, nsample, (channels, *widths) in zip(radii, nsamples, mlps, strict=True):
            if npoint is None:
                self.groupers.append(utils.GroupAll(use_xyz))
            else:
                self.groupers.append(utils.QueryAndGroup(radius, nsample, use_xyz))
            self.mlps.append(build_shared_mlp([channels + 3 * use_xyz, *widths], bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        centres = None
        if self.npoint is not None:
            picks = utils.furthest_point_sample(xyz, self.npoint)
            centres = utils.gather_operation(xyz.mT, picks).mT.contiguous()
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(group(xyz, centres, features)).max(3).values for group, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one radius."""

    def __init__(
        self, mlp: Sequence[int], npoint: int | None = None, radius: float | None = None,
        nsample: int | None = None, bn: bool = True, use_xyz: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation from the `known` points to the `unknown` ones."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self, unknown: Tensor, known: Tensor | None, unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:  # fmt: skip
        if known is None:
            features = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, idx = utils.three_nn(unknown, known)
            weights = (distances + 1e-8).reciprocal()
            features = utils.three_interpolate(known_feats, idx, weights / weights.sum(2, True))
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], 1)
        return self.mlp(features[..., None]).squeeze(3)
