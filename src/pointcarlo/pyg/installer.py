"""Stands in for pyg-lib's operators.

This is the one place that relies on another library's internals. PyG offers no hook: it calls
`torch.ops.pyg.*` behind flags, and some of its layers go past its own public functions to do so.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.runtime.splits import row_of_each
from pointcarlo.pyg import sampling, search

_lock = threading.Lock()


def install() -> None:
    """Makes PyG's own functions, transforms and layers use these, where pyg-lib is missing.

    Call it before building a layer, in each process that is spawned too. Where pyg-lib provides
    the operators, or they are installed already, it does nothing. Versions before 2.8 call
    torch-cluster instead, for which `pointcarlo.dropin` has a stand-in.

    Raises:
        RuntimeError: if PyG has neither the flags of version 2.8 nor torch-cluster.
    """
    import torch_geometric.typing as flags
    from torch_geometric import __version__ as version

    if not all(hasattr(flags, flag) for flag in _OPERATORS):
        if getattr(flags, "WITH_TORCH_CLUSTER", False):
            return
        raise RuntimeError(
            f"PyTorch Geometric {version} does not call pyg-lib as version 2.8 does. For an older "
            "version, call pointcarlo.dropin.install() before PyG is imported. With any version, "
            "you can import the functions from pointcarlo.pyg."
        )
    with _lock:
        for flag, operator in _OPERATORS.items():
            if not getattr(flags, flag):
                _register(*operator)
                setattr(flags, flag, True)


def _register(name: str, function: Callable[..., Tensor], fake: Callable[..., Any]) -> None:
    if not hasattr(torch.ops.pyg, name):
        tags = [torch.Tag.cudagraph_unsafe]
        tags += [torch.Tag.nondeterministic_seeded] if name == "fps" else []
        registered = torch.library.custom_op(f"pyg::{name}", function, mutates_args=(), tags=tags)
        registered.register_fake(fake)


def _batch(ptr: Tensor | None, rows: Tensor) -> Tensor | None:
    if ptr is None:
        return None
    splits = ptr.long()
    check.row_splits("ptr, which PyG makes from a sorted batch,", splits, len(rows))
    return row_of_each(splits, len(rows))


def _batches(
    x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """One tensor for both where they are equal, so that the search sorts its points once."""
    batch_x = _batch(ptr_x, x)
    same = y is x and ptr_x is not None and ptr_y is not None and torch.equal(ptr_x, ptr_y)
    return batch_x, batch_x if same else _batch(ptr_y, y)


def _knn(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None, k: int = 1,
    cosine: bool = False, num_workers: int = 1,
) -> Tensor:  # fmt: skip
    return search.knn(x, y, k, *_batches(x, y, ptr_x, ptr_y), cosine)


def _radius(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None, r: float = 1.0,
    max_num_neighbors: int = 32, num_workers: int = 1, ignore_same_index: bool = False,
) -> Tensor:  # fmt: skip
    rule = search.radius_rule(r, max_num_neighbors, ignore_same_index)
    return search.search(x, y, *_batches(x, y, ptr_x, ptr_y), None, rule)


def _nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    return search.nearest(x, y, *_batches(x, y, ptr_x, ptr_y)).clone()  # it is a view


def _fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    return sampling.fps(src, _batch(ptr, src), ratio, random_start)


def _grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    return sampling.voxel_grid(pos, size, None, start, end)


_OPERATORS: dict[str, tuple[str, Callable[..., Tensor], Callable[..., Tensor]]] = {
    "WITH_KNN": ("knn", _knn, search.fake_edges),
    "WITH_RADIUS": ("radius", _radius, search.fake_edges),
    "WITH_NEAREST": ("nearest", _nearest, sampling.fake_numbers),
    "WITH_FPS": ("fps", _fps, sampling.fake_picks),
    "WITH_GRID_CLUSTER": ("grid_cluster", _grid_cluster, sampling.fake_numbers),
}
