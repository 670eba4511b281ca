"""What the kernels of a nearest-neighbour search take and return."""

from typing import NamedTuple

from torch import Tensor


class Problem(NamedTuple):
    """Both sides have points, and their orders go cloud after cloud."""

    points: Tensor  # [N, D]
    order: Tensor  # [N] int32
    splits: Tensor  # [num_clouds + 1] int64: where each cloud starts in that order
    centres: Tensor  # [M, D]
    query_order: Tensor  # [M] int32
    query_batch: Tensor  # [M] int64
    limit: Tensor  # [1]: the largest squared distance that counts
    by_index: bool  # whether all distances up to the limit count as the limit, and therefore tie


class Nearest(NamedTuple):
    """Rows are in the caller's order."""

    table: Tensor  # [M, k] int32: by distance and then by index, followed by -1
    lengths: Tensor  # [M] int64
    farthest: Tensor  # [M]: the squared distance to the row's last point, or 0
