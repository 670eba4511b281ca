"""Stands in for torch-cluster. Its functions on points are those of `pointcarlo.pyg`."""

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo import pyg
from pointcarlo.dropin.graphs import graclus_cluster, neighbor_sampler, random_walk
from pointcarlo.dropin.missing import missing_names
from pointcarlo.ops.runtime.splits import row_of_each
from pointcarlo.pyg import knn_graph, radius_graph, search

__version__ = "1.6.3"
__all__ = [
    "fps", "graclus_cluster", "grid_cluster", "knn", "knn_graph", "nearest", "neighbor_sampler",
    "radius", "radius_graph", "random_walk",
]  # fmt: skip
__getattr__ = missing_names(__name__)


def knn(
    x: Tensor, y: Tensor, k: int, batch_x: Tensor | None = None, batch_y: Tensor | None = None,
    cosine: bool = False, num_workers: int = 1, batch_size: int | None = None,
) -> Tensor:  # fmt: skip
    """As `pyg.knn`. PyG before 2.8 passes batch_size only if this docstring names it."""
    return pyg.knn(x, y, k, batch_x, batch_y, cosine, num_workers, batch_size)


def radius(
    x: Tensor, y: Tensor, r: float, batch_x: Tensor | None = None, batch_y: Tensor | None = None,
    max_num_neighbors: int = 32, num_workers: int = 1, batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:  # fmt: skip
    """As `pyg.radius`. With `ignore_same_index`, row i of `y` never finds row i of `x`."""
    rule = search.radius_rule(r, max_num_neighbors, ignore_same_index)
    return search.search(x, y, batch_x, batch_y, batch_size, rule)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """As `pyg.nearest`, except that unsorted batch ids are an error, as in the original."""
    for name, batch in (("batch_x", batch_x), ("batch_y", batch_y)):
        if batch is not None and (batch.diff() < 0).any():
            raise ValueError(f"{name} is not sorted")
    return pyg.nearest(x, y, batch_x, batch_y)


def fps(
    src: Tensor, batch: Tensor | None = None, ratio: Tensor | float | None = None,
    random_start: bool = True, batch_size: int | None = None, ptr: Tensor | list[int] | None = None,
) -> Tensor:  # fmt: skip
    """As `pyg.fps`. The clouds' bounds, `ptr`, take the place of `batch` where they are given."""
    if ptr is not None:
        splits = torch.as_tensor(ptr, device=src.device).long()
        check.row_splits("ptr", splits, len(src))
        batch, batch_size = row_of_each(splits, len(src)), len(splits) - 1
    return pyg.fps(src, batch, 0.5 if ratio is None else ratio, random_start, batch_size)


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """As `pyg.voxel_grid`, for one cloud."""
    return pyg.voxel_grid(pos, size, None, start, end)
