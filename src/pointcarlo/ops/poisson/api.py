import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.keys import SortedPoints
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.poisson.priority import mix_seed
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator, unknown_size
from pointcarlo.structures import Clouds, as_clouds


def poisson_sample(
    clouds: Clouds | Array,
    radius: float,
    *,
    relative: bool = False,
    seed: int = 0,
    priority: Array | None = None,
) -> Tensor:
    """Picks an even sample of the points, in which no two are closer than `radius`.

    Every point that is left out is closer than `radius` to a picked one. On every device and with
    any number of threads, the result is that of one greedy pass in order of priority.

    Args:
        clouds: The points to pick from.
        radius: The least distance between picked points, in the data's units.
        relative: If true, `radius` is a fraction of the longest side of each cloud's bounding box.
        seed: A point's priority is a hash of this seed and its coordinates. The picked positions
            therefore depend neither on the order of the points nor on the other clouds.
        priority: Your own priorities, [N]. The lowest goes first, and ties go to the lower index.

    Returns:
        The int64 indices of the picked points, in ascending order.
    """
    clouds, radius = as_clouds("clouds", clouds), check.length("radius", radius)
    seed = check.integer("seed", seed)
    given = None if priority is None else as_tensor("priority", priority).detach()
    if torch.compiler.is_compiling():
        return _registered(*flat_clouds(clouds), radius, relative, seed, given)
    return _sample(clouds, radius, relative, seed, given)


@operator("poisson_sample", lambda points, batch, *rest: batch.new_empty(unknown_size()))
def _registered(
    points: Tensor, batch: Tensor, num_clouds: int, radius: float, relative: bool, seed: int,
    priority: Tensor | None,
) -> Tensor:  # fmt: skip
    return _sample(Clouds(points, batch, num_clouds=num_clouds), radius, relative, seed, priority)


def _sample(
    clouds: Clouds, radius: float, relative: bool, seed: int, priority: Tensor | None
) -> Tensor:
    ranks = None if priority is None else _as_integers(priority, clouds)
    scale = LengthScale.measure(clouds, relative)
    scale.warn_if_coarse(clouds, radius)
    return sample_sorted(sort_points(clouds, scale.layout(radius)), seed, ranks)


def sample_sorted(points: SortedPoints, seed: int, ranks: Tensor | None = None) -> Tensor:
    backend = kernels("poisson", points.keys)
    if ranks is None:
        return backend.sample(points, backend.hash_points(points.coordinates, mix_seed(seed)))
    return backend.sample(points, ranks.index_select(0, points.order))


def _as_integers(priority: Tensor, clouds: Clouds) -> Tensor:
    """int64 values in the same order, so that one kernel serves every type."""
    check.tensor("priority", priority, check.INTEGERS + check.FLOATS)
    check.shape("priority", priority, len(clouds))
    check.same_device("priority", priority, "clouds", clouds.points)
    if not priority.is_floating_point():
        return priority.long()
    if priority.isnan().any():
        raise ValueError(f"priority is NaN in row {int(priority.isnan().nonzero()[0])}")
    magnitudes = priority.double().abs().view(torch.int64)
    return torch.where(priority < 0, -magnitudes, magnitudes)
