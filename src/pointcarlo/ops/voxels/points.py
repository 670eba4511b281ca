"""From points to voxels."""

import math

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array
from pointcarlo.ops.grid.keys import cloud_bits
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.runtime import padding, transforms
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator
from pointcarlo.ops.runtime.splits import LONGEST_ROW, tightened
from pointcarlo.ops.voxels.api import Voxels, distinct_voxels, fake_voxels
from pointcarlo.ops.voxels.box import Box
from pointcarlo.structures import Clouds, Neighbors, as_clouds

# A padded run cannot measure its box. It takes one round the origin, with keys of this many bits,
# which leaves room for kernels that make the box grow.
_PADDED_KEY_BITS = 57


def voxelize(clouds: Clouds | Array, cell_size: float) -> tuple[Voxels, Neighbors]:
    """The cells `floor(point / cell_size)` that hold points, and the points in each.

    Args:
        clouds: the points.
        cell_size: in the data's units.

    Returns:
        The voxels, ordered by cloud, x, y and z; and `members`, whose row i lists the points in
        voxel i, and whose queries are the voxels' centres. `aggregate(features, members, "mean")`
        takes features to the voxels, and `aggregate(out, transpose_neighbors(members)[0])` takes
        results back to the points.
    """
    clouds, cell_size = as_clouds("clouds", clouds), check.length("cell_size", cell_size)
    if torch.compiler.is_compiling():
        *parts, splits, order = _registered(*flat_clouds(clouds), cell_size)
        longest = len(clouds)
    else:
        transforms.refuse_unsupported()
        plain = clouds._with(*map(transforms.unwrapped, (clouds.points, clouds.batch)))
        with transforms.suspended():
            *parts, splits, order = _voxelize(plain, cell_size)
        # Long rows are right uncut, and to cut them a padded run would have to wait.
        longest = LONGEST_ROW if padding.active() else tightened(len(clouds), splits)
    voxels = Voxels._of(parts, clouds.num_clouds)
    centres = ((voxels.cells.double() + 0.5) * cell_size).to(clouds.points.dtype)
    query = Clouds._unmeasured(centres, voxels.batch, clouds.num_clouds)
    radii = centres.new_full((clouds.num_clouds,), cell_size * math.sqrt(3), dtype=torch.float64)
    indices = order
    if (is_true := padding.is_true_row(order)) is not None:
        indices = order.where(is_true, len(order) - 1)
    rest = radii, order, voxels._order.int(), longest, 1
    return voxels, Neighbors._unchecked(splits, indices, clouds, query, *rest)


def _voxelize(clouds: Clouds, cell_size: float) -> list[Tensor]:
    points, backend = clouds.points.detach(), kernels("voxels", clouds.points)
    # Not a plain number, by whose reciprocal a GPU would multiply.
    divisor = points.new_full((1,), cell_size, dtype=torch.float64)
    cells = (points / divisor).floor_().long()
    if padding.active():
        bound = 2 ** ((_PADDED_KEY_BITS - cloud_bits(clouds.num_clouds)) // 3 - 1)
        padding.any_of((cells.abs() > bound).any(1))
        cells.clamp_(-bound, bound)
        lower, upper = [-bound] * 3, [bound] * 3
    else:
        LengthScale.measure(clouds, relative=False).warn_if_coarse(clouds, cell_size)
        lower = [math.floor(x / cell_size) for x in clouds._lower]
        upper = [math.floor(x / cell_size) for x in clouds._upper]
    box = Box.between(lower, upper, clouds.num_clouds)
    keys = backend.keys_of(cells, clouds.batch, box)
    if (is_true := padding.is_true_row(points)) is not None:
        keys = keys.where(is_true, box.size)
    ascending, order = backend.sort(keys, box)
    parts, firsts = distinct_voxels(ascending, box, 3)
    splits = torch.cat([firsts, firsts.new_full((1,), len(points))])
    if (count := padding.true_rows(points)) is not None:
        splits = splits.minimum(count)
    return [*parts, splits, order.int()]


def _fake(points: Tensor, batch: Tensor, *settings: object) -> list[Tensor]:
    parts = fake_voxels(batch, 3)
    splits = batch.new_empty(parts[0].shape[0] + 1)
    return [*parts, splits, torch.empty_like(batch, dtype=torch.int32)]


@operator("voxelize", _fake)
def _registered(points: Tensor, batch: Tensor, num_clouds: int, cell_size: float) -> list[Tensor]:
    *parts, order = _voxelize(Clouds(points, batch, num_clouds=num_clouds), cell_size)
    return [*(part.long() for part in parts), order]
