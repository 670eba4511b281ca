"""Voxelising NumPy arrays, as detectors' data loaders do."""

from collections.abc import Sequence

import torch

from pointcarlo.dropin.cumm import tensorview
from pointcarlo.dropin.missing import missing_names

from .pytorch.utils import PointToVoxel

__getattr__ = missing_names(__name__)


class Point2VoxelCPU3d:
    """`PointToVoxel` on the arrays of `cumm.tensorview`."""

    def __init__(
        self, vsize_xyz: Sequence[float], coors_range_xyz: Sequence[float], num_point_features: int,
        max_num_voxels: int, max_num_points_per_voxel: int,
    ) -> None:  # fmt: skip
        limits = max_num_voxels, max_num_points_per_voxel
        self._voxelize = PointToVoxel(vsize_xyz, coors_range_xyz, num_point_features, *limits)
        self.grid_size = self._voxelize.grid_size

    def point_to_voxel(self, points: tensorview.Tensor) -> tuple[tensorview.Tensor, ...]:
        results = self._voxelize(torch.from_numpy(points.numpy()))
        return tuple(tensorview.from_numpy(result.numpy()) for result in results)
