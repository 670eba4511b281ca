"""Voxels that keep their first few points, as detectors take them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.dropin.missing import missing_names
from pointcarlo.ops.runtime.splits import splits_of

__getattr__ = missing_names(__name__)


class PointToVoxel:
    """Sorts points into the voxels of a box, whose upper faces are excluded.

    Voxels come in the order of their first points. Past a limit, the first voxels and the first
    points of each are kept, on every device. The results are on the device of the points.
    """

    def __init__(
        self, vsize_xyz: Sequence[float], coors_range_xyz: Sequence[float], num_point_features: int,
        max_num_voxels: int, max_num_points_per_voxel: int, device: torch.device | str = "cpu",
    ) -> None:  # fmt: skip
        self.ndim, self.device = len(vsize_xyz), torch.device(device)
        if len(coors_range_xyz) != 2 * self.ndim:
            raise ValueError(f"coors_range_xyz must have {2 * self.ndim} values: two corners")
        self._size = np.array([check.length("vsize_xyz", float(x)) for x in vsize_xyz], np.float32)
        self._lower, upper = np.array(coors_range_xyz, np.float32).reshape(2, -1)
        self.grid_size = [int(side + 0.5) for side in ((upper - self._lower) / self._size)[::-1]]
        self.num_point_features = check.integer("num_point_features", num_point_features, self.ndim)
        self.max_num_voxels = check.integer("max_num_voxels", max_num_voxels, 1)
        self.max_num_points_per_voxel = check.integer(
            "max_num_points_per_voxel", max_num_points_per_voxel, 1
        )

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    @torch.no_grad()
    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The voxels' points, their cells as z, y, x, their counts, and each point's voxel or -1.

        Free places hold zeros, or the voxel's mean with `empty_mean`. Without `clear_voxels` the
        original leaves any values there, so zeros serve for that too.
        """
        check.shape("pc", pc, "N", self.num_point_features)
        if pc.device.type != self.device.type:
            raise ValueError(f"pc is on {pc.device}, but this PointToVoxel is on {self.device}")
        scaled = (pc[:, : self.ndim] - pc.new_tensor(self._lower)) / pc.new_tensor(self._size)
        cells = scaled.floor_().flip(1)
        rows = ((cells >= 0) & (cells < cells.new_tensor(self.grid_size))).all(1).nonzero()[:, 0]
        keys = torch.zeros_like(rows)
        for column, side in zip(cells[rows].long().T, self.grid_size, strict=True):
            keys = keys * side + column
        keys, order = keys.sort(stable=True)
        rows = rows[order]
        _, groups, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
        starts = splits_of(sizes)[:-1]
        kept = rows[starts].argsort()[: self.max_num_voxels]
        numbers = torch.full_like(sizes, -1)
        numbers[kept] = torch.arange(len(kept), device=pc.device)
        voxel_ids = rows.new_full((len(pc),), -1)
        voxel_ids[rows] = numbers[groups]

        slots = torch.arange(self.max_num_points_per_voxel, device=pc.device)
        counts = sizes[kept].clamp(max=len(slots))
        is_free = slots >= counts[:, None]
        members = rows[(starts[kept, None] + slots).masked_fill_(is_free, 0)]
        voxels = pc[members].float().masked_fill_(is_free[..., None], 0)
        if empty_mean:
            voxels += is_free[..., None] * (voxels.sum(1) / counts[:, None])[:, None]
        return voxels, cells[members[:, 0]].int(), counts.int(), voxel_ids


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's voxel's features, or `invalid_value` for a point that has no voxel."""
    spare = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare])[pc_voxel_id.to(spare.device)]
