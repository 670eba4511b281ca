"""Sampling, grouping and interpolation. Features get gradients, and searches give none."""

import torch
from torch import Tensor, nn

from pointcarlo.dropin.missing import missing_names

from . import _ext

__getattr__ = missing_names(__name__)


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    return _ext.furthest_point_sampling(xyz, npoint)


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    return _ext.gather_points(features, idx)


grouping_operation = gather_operation


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    return _ext.ball_query(new_xyz, xyz, radius, nsample)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    squares, idx = _ext.three_nn(unknown, known)
    return squares.sqrt(), idx


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return _ext.three_interpolate(features, idx, weight.detach())


class QueryAndGroup(nn.Module):
    """[B, 3 + C, M, nsample]: the offsets and features of the points in a ball round each query."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise ValueError("QueryAndGroup needs features, or else use_xyz")
        idx, parts = ball_query(self.radius, self.nsample, xyz, new_xyz), []
        if self.use_xyz:
            parts.append(grouping_operation(xyz.mT, idx) - new_xyz.mT[..., None])
        if features is not None:
            parts.append(grouping_operation(features, idx))
        return torch.cat(parts, 1)


class GroupAll(nn.Module):
    """[B, 3 + C, 1, N]: each whole cloud as one group."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        if features is None:
            return xyz.mT[:, :, None]
        return (torch.cat([xyz.mT, features], 1) if self.use_xyz else features)[:, :, None]
