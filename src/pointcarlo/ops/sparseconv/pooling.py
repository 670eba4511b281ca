"""Pooling on voxels, which is `aggregate` on a kernel map's pairs."""

import torch
from torch import Tensor

from pointcarlo.interop import Array
from pointcarlo.ops.aggregation.api import aggregate
from pointcarlo.ops.runtime import padding, transforms
from pointcarlo.ops.runtime.library import operator, unknown_size
from pointcarlo.ops.runtime.splits import LONGEST_ROW, row_of_each, splits_of, tightened
from pointcarlo.ops.sparseconv.api import checked_features
from pointcarlo.ops.sparseconv.maps import KernelMap, whole_map
from pointcarlo.structures import Clouds, Neighbors


def sparse_pool(features: Array, kernel_map: KernelMap, reduce: str = "max") -> Tensor:
    """Reduces the features of the voxels in each query's window. Differentiable.

    Empty cells do not count: a mean divides by the number of rows that are read, and a maximum
    can be negative. On the map's `transpose()`, it unpools.

    Args:
        features: [sources, C], of any float type. Halves are summed in float32.
        kernel_map: usually from `strided_map`.
        reduce: "max", "mean", "sum" or "min".

    Returns:
        [queries, C] in the type of `features`. A query that reads nothing gives 0.
    """
    features = checked_features(features, kernel_map)
    if torch.compiler.is_compiling():
        lists = _registered(*kernel_map._flat())
        return aggregate(features, _neighbors(kernel_map, *lists), reduce)
    transforms.refuse_unsupported()
    if (key := ("neighbors", kernel_map._window.is_transposed)) not in kernel_map._derived:
        with transforms.suspended():
            kernel_map._derived[key] = _neighbors(kernel_map, *_lists(kernel_map))
    return aggregate(features, kernel_map._derived[key], reduce)


def _lists(kernel_map: KernelMap) -> list[Tensor]:
    """The row splits and the indices of the pairs."""
    table, count = kernel_map._table, len(kernel_map.source)
    sources = table.sources.new_empty(table.sources.shape[::-1])
    sources[table.order] = table.sources.T
    is_pair = sources >= 0
    splits = splits_of(is_pair.sum(1))
    if current := padding.active():
        total = current.reserve(splits[-1:])
        places = torch.nonzero_static(is_pair.flatten(), size=total, fill_value=-1)[:, 0]
        return [splits.clamp(max=total), sources.flatten()[places].where(places >= 0, count - 1)]
    indices = sources[is_pair]
    padding.record(len(indices))
    if not (groups := kernel_map._groups()):
        return [splits, indices]
    # Every entry becomes a range of `rows`: a single row, or the members of a group.
    singles = torch.arange(count, device=indices.device)
    rows, bounds = torch.cat([singles, groups[0]]), torch.cat([singles, groups[1] + count])
    ranges = splits_of(bounds.diff()[indices])
    entry = row_of_each(ranges)
    within = torch.arange(len(entry), device=entry.device) - ranges[entry]
    return [ranges[splits], rows[bounds[indices[entry]] + within].int()]


def _neighbors(kernel_map: KernelMap, splits: Tensor, indices: Tensor) -> Neighbors:
    """The reductions read no coordinates, so the points are all zero."""
    sides = kernel_map.source, kernel_map.query
    zeros = [splits.new_zeros(side.cells.shape[0], 3, dtype=torch.float32) for side in sides]
    source = Clouds._unmeasured(zeros[0], sides[0].batch, sides[0].num_clouds)
    query = Clouds._unmeasured(zeros[1], sides[1].batch, sides[1].num_clouds)
    radii = splits.new_ones(source.num_clouds, dtype=torch.float64)
    # Only duplicates make a row longer than the kernel. A padded run cannot wait to cut long rows.
    taps = LONGEST_ROW if padding.active() else kernel_map._table.sources.shape[0]
    bounds = [indices.shape[0] if side._duplicates else taps for side in sides]
    if not torch.compiler.is_compiling():
        bounds[0] = tightened(bounds[0], splits)
    orders = [side._order.int() for side in sides]
    return Neighbors._unchecked(splits, indices, source, query, radii, *orders, *bounds)


def _fake(source: list[Tensor], query: list[Tensor], *rest: object) -> list[Tensor]:
    cells = query[0]
    return [cells.new_empty(cells.shape[0] + 1), cells.new_empty(unknown_size(), dtype=torch.int32)]


@operator("kernel_map_pairs", _fake)
def _registered(
    source: list[Tensor], query: list[Tensor], window: list[int], parts: list[Tensor]
) -> list[Tensor]:
    return _lists(whole_map(source, query, window, parts))
