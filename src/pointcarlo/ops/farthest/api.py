import numbers
import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array
from pointcarlo.ops.curve.api import sort_by_cloud
from pointcarlo.ops.poisson.priority import mix_seed
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator, unknown_size
from pointcarlo.structures import Clouds, as_clouds


def farthest_sample(
    clouds: Clouds | Array,
    count: int | None = None,
    *,
    ratio: float | None = None,
    seed: int | None = None,
) -> Tensor:
    """Picks points one by one, each as far as possible from those picked before in its cloud.

    Give either `count` or `ratio`. The result is exact, and the same on every device. Ties go to
    the lower index, and no point is picked twice.

    Args:
        clouds: The points to pick from.
        count: How many points to pick in each cloud. A smaller cloud gives all its points.
        ratio: The fraction to pick, above 0 and at most 1. A cloud of n points gives `ceil(ratio *
            n)`.
        seed: If given, each cloud starts at a random point instead of its first. That point's
            position in the cloud depends only on the seed and the cloud's size.

    Returns:
        The int64 indices of the picked points, cloud by cloud, in the order of picking.
    """
    clouds = as_clouds("clouds", clouds)
    if (count is None) == (ratio is None):
        raise TypeError("farthest_sample needs either a count or a ratio")
    count = None if count is None else check.integer("count", count, 1)
    ratio = None if ratio is None else check_ratio(ratio)
    seed = None if seed is None else check.integer("seed", seed)
    sample = _registered if torch.compiler.is_compiling() else _sample
    return sample(*flat_clouds(clouds), count, ratio, seed)


def check_ratio(ratio: float) -> float:
    if isinstance(ratio, bool) or not isinstance(ratio, numbers.Real):
        raise TypeError(f"ratio must be a number, not {type(ratio).__name__}")
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio must be above 0 and at most 1, not {ratio}")
    return float(ratio)


def _sample(
    points: Tensor, batch: Tensor, num_clouds: int, count: int | None, ratio: float | None,
    seed: int | None,
) -> Tensor:  # fmt: skip
    def counts(sizes: np.ndarray) -> np.ndarray:
        if ratio is None:
            return np.minimum(sizes, min(count or 0, len(points)))
        return np.ceil(sizes * ratio * (1 - 2**-50))  # 0.07 × 100 is 7, though it rounds to more

    start = 0.0 if seed is None else random.Random(mix_seed(seed)).random()
    return pick_farthest(points, batch, num_clouds, counts, start)


def pick_farthest(
    points: Tensor, batch: Tensor, num_clouds: int, counts: Callable[[np.ndarray], np.ndarray],
    starts: float | np.ndarray,
) -> Tensor:  # fmt: skip
    """The sampling on checked tensors, with three or more columns.

    `counts` gets the clouds' sizes. `starts`, from 0 to below 1, says how far into each cloud's
    points its first pick lies.
    """
    if len(points) == 0:
        return batch.new_empty(0)
    order, _, bounds = sort_by_cloud(batch, num_clouds)
    splits, plan = np.array(bounds), np.empty((num_clouds, 5), np.int64)
    sizes = splits[1:] - splits[:-1]
    picks = np.minimum(counts(sizes), sizes, dtype=np.float64)
    plan.T[:] = splits[:-1], sizes, starts * sizes, picks.cumsum() - picks, picks
    return kernels("farthest", points).sample(points, batch, order, plan)


@operator("farthest_sample", lambda points, batch, *rest: batch.new_empty(unknown_size()))
def _registered(
    points: Tensor, batch: Tensor, num_clouds: int, count: int | None, ratio: float | None,
    seed: int | None,
) -> Tensor:  # fmt: skip
    return _sample(*flat_clouds(Clouds(points, batch, num_clouds=num_clouds)), count, ratio, seed)
