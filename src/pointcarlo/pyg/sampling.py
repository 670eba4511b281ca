import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.farthest.api import check_ratio, pick_farthest
from pointcarlo.ops.runtime.library import operator, unknown_size
from pointcarlo.pyg.inputs import (
    as_batch,
    as_rows,
    at_least_three_columns,
    check_batch_size,
    count_clouds,
    number,
)

PerColumn = float | Sequence[float] | Tensor


def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float | Tensor = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
) -> Tensor:
    """Farthest-point sampling, as `ops.farthest_sample`, for any number of columns.

    A cloud of n points gives `ceil(n × ratio)`, with that product in float32. `ratio` may be a
    tensor with a value for each cloud. `random_start` draws from torch's generator on the CPU, so
    that a seed gives the same picks on every device.
    """
    check.instance("x", x, Tensor)
    points = as_rows("x", x.flatten(1) if x.ndim > 2 else x)
    batch = as_batch("batch", batch, "x", points)
    seed = torch.randint(2**62, (), device="cpu") if random_start else None
    if isinstance(ratio, Tensor) and ratio.numel() > 1:
        ratios = [check_ratio(each) for each in ratio.flatten().tolist()]
    else:
        ratios = [check_ratio(number(ratio))]
    sample = _registered_fps if torch.compiler.is_compiling() else _fps
    return sample(points, batch, check_batch_size(batch_size), ratios, seed)


def _fps(
    points: Tensor, batch: Tensor, batch_size: int | None, ratios: list[float], seed: Tensor | None
) -> Tensor:
    def counts(sizes: np.ndarray) -> np.ndarray:
        return np.ceil(sizes.astype(np.float32) * np.array(ratios[:num_clouds], np.float32))

    num_clouds = count_clouds("x", points, batch, batch_size)
    if len(ratios) > 1 and len(ratios) not in (num_clouds, batch_size):
        raise ValueError(f"ratio has {len(ratios)} values, but there are {num_clouds} clouds")
    starts = 0.0 if seed is None else np.random.default_rng(int(seed)).random(num_clouds)
    points = at_least_three_columns(points)
    return pick_farthest(points, batch.contiguous(), num_clouds, counts, starts)


def voxel_grid(
    pos: Tensor,
    size: PerColumn,
    batch: Tensor | None = None,
    start: PerColumn | None = None,
    end: PerColumn | None = None,
) -> Tensor:
    """[N] int64: each point's cell `trunc((pos - start) / size)`, as one number.

    The first column counts fastest, and the batch slowest. `start` and `end` default to the box of
    all the points. As in PyG, a point less than one cell below `start` is in the first cell. A
    point farther outside gets another cell's number, with a warning.

    Raises:
        ValueError: if the grid has more than 2**63 cells.
    """
    points = as_rows("pos", pos)
    batch = as_batch("batch", batch, "pos", points)
    if size is None:
        raise TypeError("size must be a number, or one for each column")
    lower = None if start is None else _per_column("start", start, points)
    upper = None if end is None else _per_column("end", end, points)
    cells = _registered_cells if torch.compiler.is_compiling() else _cells
    return cells(points, batch, _per_column("size", size, points), lower, upper)


def _per_column(name: str, value: PerColumn, points: Tensor) -> Tensor:
    """As in PyG, the last value is repeated for the columns that have none."""
    if not isinstance(value, Tensor):
        value = torch.tensor(value, dtype=points.dtype)
    if value.numel() == 0:
        raise ValueError(f"{name} must not be empty")
    values, columns = value.detach().flatten().to(points), points.shape[1]
    return torch.cat([values, values[-1:].expand(columns)])[:columns]


def _cells(
    points: Tensor, batch: Tensor, size: Tensor, start: Tensor | None, end: Tensor | None
) -> Tensor:
    for length in size.tolist():
        check.length("size", length)
    num_clouds = count_clouds("pos", points, batch, None)
    if num_clouds == 0:
        return torch.empty_like(batch)
    if start is None:
        start, batch = points.amin(0), batch - batch.min()
    end = points.amax(0) if end is None else end
    last = ((end - start) / size).floor()
    if not (start.isfinite() & end.isfinite() & (last >= 0)).all():
        raise ValueError(f"start and end must be finite and in order, not {start} and {end}")
    counts = [int(min(cell, 2**63)) + 1 for cell in last.tolist()]
    if math.prod(counts) * num_clouds >= 2**63:
        raise ValueError("size is too small for these points: the grid has over 2**63 cells")
    cells = ((points - start) / size).trunc()
    if ((cells < 0) | (cells > last)).any():
        warnings.warn(
            "Some points lie outside start and end, and share the numbers of other cells.",
            stacklevel=1,
        )
    strides = [math.prod(counts[:column]) for column in range(len(counts))]
    return (cells.long() * batch.new_tensor(strides)).sum(1) + batch * math.prod(counts)


def fake_picks(points: Tensor, *rest: object) -> Tensor:
    return points.new_empty(unknown_size(), dtype=torch.int64)


def fake_numbers(points: Tensor, *rest: object) -> Tensor:
    return points.new_empty(points.shape[0], dtype=torch.int64)


_registered_fps = operator("pyg_fps", fake_picks)(_fps)
_registered_cells = operator("pyg_voxel_grid", fake_numbers)(_cells)
