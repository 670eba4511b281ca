"""Boxes, the two steps of the grid sort, and moving features between the orders."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.mccnn import arguments
from pointcarlo.ops.boxes.api import bounding_boxes
from pointcarlo.ops.permutation import checked_inverse
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.structures import Clouds

MAX_CELLS = 2**28  # the dense table then takes 2 GiB


def compute_aabb(
    points: Tensor, batch_ids: Tensor, batch_size: int, scale_inv: bool = True
) -> tuple[Tensor, Tensor]:
    """Returns the corners `aabb_min` and `aabb_max` of each cloud's bounding box, both [B, 3].

    Without `scale_inv`, every row holds the box of the whole batch.
    """
    clouds = arguments.clouds("points", points, "batch_ids", batch_ids, batch_size)
    if arguments.flag("scale_inv", scale_inv):
        return bounding_boxes(clouds)
    lower, upper = bounding_boxes(Clouds(points))
    return lower.repeat(batch_size, 1), upper.repeat(batch_size, 1)


def sort_points_step1(
    points: Tensor,
    batch_ids: Tensor,
    aabb_min: Tensor,
    aabb_max: Tensor,
    batch_size: int,
    cell_size: float,
    scale_inv: bool,
) -> tuple[Tensor, Tensor]:
    """Returns each point's key, and its position after a stable sort by those keys.

    The key of the cell (x, y, z) is `((batch * G + x) * G + y) * G + z`, for G cells on each axis.
    """
    clouds = arguments.clouds("points", points, "batch_ids", batch_ids, batch_size)
    lower, upper = arguments.boxes(aabb_min, aabb_max, clouds)
    across = _cells_per_axis(lower, upper, cell_size, scale_inv)
    longest = torch.threshold((upper - lower).amax(dim=1), 0, 1)
    # A tensor, because a GPU divides by a Python number through its rounded reciprocal.
    sides = longest / torch.full_like(longest, across)
    batch = clouds.batch
    cells = ((clouds.points.detach() - lower[batch]) / sides[batch, None]).floor()
    x, y, z = cells.clamp(0, across - 1).long().unbind(1)
    keys = ((batch * across + x) * across + y) * across + z
    _, order = kernels("grid", keys).sort_keys(keys, (batch_size * across**3).bit_length())
    return keys.int(), checked_inverse("order", order.int())


def sort_points_step2(
    points: Tensor,
    batch_ids: Tensor,
    features: Tensor,
    keys: Tensor,
    index_new_pos: Tensor,
    aabb_min: Tensor,
    aabb_max: Tensor,
    batch_size: int,
    cell_size: float,
    scale_inv: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the sorted points, batch ids [N, 1] and features, and `cell_indexs` [B, G, G, G, 2].

    `cell_indexs` holds each cell's start and end in the sorted order, or (0, 0) for an empty cell.
    The points and the features get gradients.
    """
    clouds = arguments.clouds("points", points, "batch_ids", batch_ids, batch_size)
    across = _cells_per_axis(*arguments.boxes(aabb_min, aabb_max, clouds), cell_size, scale_inv)
    _check_features(features, len(points))
    check.same_device("features", features, "points", points)
    order = _checked_order(index_new_pos, features)[1]
    sorted_keys = arguments.column("keys", keys, points, len(points))[order]
    check.within("keys", sorted_keys, batch_size * across**3)
    if (sorted_keys.diff() < 0).any():
        raise ValueError("index_new_pos does not sort keys: take both from sort_points_step1")

    occupied, counts = torch.unique_consecutive(sorted_keys, return_counts=True)
    ends = counts.cumsum(0)
    table = points.new_zeros(batch_size, across, across, across, 2, dtype=torch.int32)
    table.view(-1, 2)[occupied] = torch.stack([ends - counts, ends], dim=1).int()
    return points[order], clouds.batch[order, None].int(), features[order], table


def sort_features(features: Tensor, index_new_pos: Tensor) -> Tensor:
    """Puts features into the sorted order, as `out[index_new_pos[i]] = features[i]`.

    The result is differentiable.
    """
    _check_features(features)
    return features[_checked_order(index_new_pos, features)[1]]


def sort_features_back(features: Tensor, index_new_pos: Tensor) -> Tensor:
    """Puts sorted features back into the input's order, as `out[i] = features[index_new_pos[i]]`.

    The result is differentiable.
    """
    _check_features(features)
    return features[_checked_order(index_new_pos, features)[0]]


def transform_indexs(indexs: Tensor, index_new_pos: Tensor) -> Tensor:
    """Converts indices into the sorted points to indices into the input."""
    check.tensor("index_new_pos", index_new_pos, check.INDICES)
    places = arguments.column("index_new_pos", index_new_pos, index_new_pos, "N")
    return get_sampled_features(indexs, checked_inverse("index_new_pos", places)).int()


def get_sampled_features(indexs: Tensor, features: Tensor) -> Tensor:
    """Returns `features[indexs]`. The result is differentiable."""
    _check_features(features)
    rows = arguments.column("indexs", indexs, features, "S")
    check.within("indexs", rows, len(features))
    return features[rows]


def _check_features(features: Tensor, rows: int | None = None) -> None:
    check.tensor("features", features, check.FLOATS + check.INTEGERS)
    if features.ndim == 0 or rows not in (None, len(features)):
        raise ValueError(f"features must have a row per point, not shape {list(features.shape)}")


def _checked_order(index_new_pos: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's sorted place, and each place's point."""
    places = arguments.column("index_new_pos", index_new_pos, features, len(features))
    return places, checked_inverse("index_new_pos", places)


def _cells_per_axis(lower: Tensor, upper: Tensor, cell_size: float, scale_inv: bool) -> int:
    size = np.float32(check.length("cell_size", cell_size))
    longest = 1.0 if arguments.flag("scale_inv", scale_inv) else (upper - lower).max().item()
    across = max(1, int(min(float(np.float32(longest) / size), MAX_CELLS)))
    if len(lower) * across**3 > MAX_CELLS:
        raise ValueError(
            f"cell_size {cell_size:g} needs a dense table of {len(lower)} x {across}^3 cells, and "
            f"the limit is {MAX_CELLS:,}. pointcarlo.ops.radius_search and pointcarlo.Hierarchy "
            "store occupied cells only, and have no such limit."
        )
    return across
