"""Checks PyG's kind of input: rows of any width and type, and their batch ids."""

import math
from typing import Any

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.structures import MAX_CLOUDS, MAX_POINTS


def as_rows(name: str, value: Tensor) -> Tensor:
    """[N, D], outside autograd, in float32 or in float64 where that would round."""
    check.tensor(name, value, check.FLOATS + check.INTEGERS)
    if value.ndim == 1:
        value = value[:, None]
    check.shape(name, value, "N", "D")
    if value.shape[1] == 0:
        raise ValueError(f"{name} must have at least one column")
    wide = value.dtype in (torch.float64, *check.INDICES)
    return value.detach().to(torch.float64 if wide else torch.float32)


def as_batch(name: str, batch: Tensor | None, rows_name: str, rows: Tensor) -> Tensor:
    if batch is None:
        return rows.new_zeros(rows.shape[0], dtype=torch.int64)
    check.tensor(name, batch, check.INTEGERS)
    check.shape(name, batch, rows.shape[0])
    check.same_device(name, batch, rows_name, rows)
    return batch.long()


def number(value: Any) -> Any:
    """PyG's operators take a tensor of one element for a number, such as a model's cutoff."""
    return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value


def check_batch_size(batch_size: int | None) -> int | None:
    return None if batch_size is None else check.integer("batch_size", number(batch_size), 0)


def count_clouds(name: str, rows: Tensor, batch: Tensor, batch_size: int | None) -> int:
    """The largest id plus one. Checks the values, in one transfer from the device."""
    if len(rows) == 0:
        return 0
    if len(rows) > MAX_POINTS:
        raise ValueError(f"{name} has {len(rows):,} rows; the limit is {MAX_POINTS:,}")
    *extremes, least, most = torch.stack([*torch.aminmax(rows), *torch.aminmax(batch)]).tolist()
    if not all(map(math.isfinite, extremes)):
        row = int((~rows.isfinite().all(dim=1)).nonzero()[0])
        raise ValueError(f"{name} must be finite, but row {row} is not")
    limit = MAX_CLOUDS if batch_size is None else min(batch_size, MAX_CLOUDS)
    if least < 0 or most >= limit:
        culprit = int(least if least < 0 else most)
        raise ValueError(f"the batch of {name} holds {culprit}, which is out of range [0, {limit})")
    return int(most) + 1


def at_least_three_columns(rows: Tensor) -> Tensor:
    missing = 3 - rows.shape[1]
    return torch.nn.functional.pad(rows, (0, missing)) if missing > 0 else rows.contiguous()
