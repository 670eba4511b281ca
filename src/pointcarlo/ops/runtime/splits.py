"""Helpers for row splits, in which row i holds the items from `splits[i]` to `splits[i + 1]`."""

import torch
from torch import Tensor

# A kernel walks a row serially, so a longer one is cut into pieces that are summed afterwards.
LONGEST_ROW = 1024
PIECE = 256


def splits_of(lengths: Tensor) -> Tensor:
    splits = lengths.new_zeros(len(lengths) + 1, dtype=torch.int64)
    torch.cumsum(lengths, 0, out=splits[1:])
    return splits


def row_of_each(splits: Tensor, total: int | None = None) -> Tensor:
    """For each item, the row that holds it."""
    return torch.repeat_interleave(splits.diff(), output_size=total)


def cut_long_rows(splits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Finer splits; the row that each piece belongs to; and each row's range of pieces."""
    lengths = splits.diff()
    ranges = splits_of(torch.where(lengths > LONGEST_ROW, (lengths + PIECE - 1) // PIECE, 1))
    owners = row_of_each(ranges)
    place = torch.arange(len(owners), device=splits.device) - ranges[owners]
    return torch.cat([splits[owners] + place * PIECE, splits[-1:]]), owners, ranges


def tightened(longest: int, splits: Tensor) -> int:
    """A bound on the rows that is past `LONGEST_ROW` only if a row is."""
    return longest if longest <= LONGEST_ROW else int(splits.diff(prepend=splits[:1]).max())
