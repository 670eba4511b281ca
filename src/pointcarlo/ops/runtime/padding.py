"""Runs the operators at fixed sizes, so that a CUDA graph can replay them on other data.

An operator whose result has a size that the data decides reads it from the device, and tells
`record`. Under a `Padding` it reads nothing: it takes the next capacity, and leaves the true size
on the device, to be checked afterwards. The results are then these:

- The true points of a set come first. The rest repeat one of them, are never sampled or found, and
  have no neighbours.
- `indices` goes on past `row_splits[-1]` with the last source, so those places stay last when they
  are sorted by source. Values for each pair hold anything there.
- What does not fit is cut off. That is safe to compute on, and wrong.
"""

import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor


class NotReplayableError(RuntimeError):
    """Says what a network does that fixed sizes cannot."""


@dataclass
class _Size:
    value: Tensor
    most: int
    least: int = 0


class Padding:
    """One run's capacities, in the order in which `record` is told the sizes."""

    def __init__(self, capacities: Sequence[int]) -> None:
        self._left = list(reversed(capacities))
        self._sizes: list[_Size] = []
        self._sets: dict[int, tuple[Tensor, _Size]] = {}

    def reserve(self, size: Tensor) -> int:
        """The capacity for a size, which like all here is int64 [1] on the device."""
        if not self._left:
            raise NotReplayableError("its searches change from call to call")
        self.require(size, capacity := self._left.pop())
        return capacity

    def reserve_rows(self, size: Tensor) -> int:
        """For a set of points or clouds. Each gets its own number of rows, and is known by it."""
        rows = distinct(self.reserve(size), self._sets)
        self._sets[rows] = size.clamp(max=rows), self._sizes[-1]
        return rows

    def require(self, size: Tensor, most: int) -> None:
        self._sizes.append(_Size(size, most))

    def true_rows(self, rows: int, least: int = 0) -> Tensor | None:
        """How many of so many rows are no padding, or None if they belong to no padded set."""
        if rows not in self._sets:
            return None
        count, size = self._sets[rows]
        size.least = max(size.least, least)
        return count

    def sizes(self) -> Tensor:
        return torch.cat([size.value for size in self._sizes])

    def fits(self, sizes: Sequence[int]) -> bool:
        return all(s.least <= value <= s.most for s, value in zip(self._sizes, sizes, strict=True))


def distinct(rows: int, taken: Container[int]) -> int:
    while rows in taken:
        rows += 8
    return rows


class _Current(threading.local):
    padding: Padding | None = None
    sizes: list[int] | None = None


_current = _Current()


def active() -> Padding | None:
    return None if torch.compiler.is_compiling() else _current.padding


@contextmanager
def padded(padding: Padding) -> Iterator[None]:
    _current.padding = padding
    try:
        yield
    finally:
        _current.padding = None


@contextmanager
def recording() -> Iterator[list[int]]:
    _current.sizes = sizes = list[int]()
    try:
        yield sizes
    finally:
        _current.sizes = None


def record(*sizes: int) -> None:
    if not torch.compiler.is_compiling() and _current.sizes is not None:
        _current.sizes += sizes


def true_rows(tensor: Tensor) -> Tensor | None:
    """As `Padding.true_rows`, and None where nothing is padded."""
    return padding.true_rows(tensor.shape[0]) if (padding := active()) else None


def is_true_row(tensor: Tensor) -> Tensor | None:
    if (count := true_rows(tensor)) is None:
        return None
    return torch.arange(tensor.shape[0], device=tensor.device) < count


def chosen_rows(mask: Tensor) -> Tensor:
    """Where a mask is set, as a new set of rows."""
    if not (padding := active()):
        rows = mask.nonzero()[:, 0]
        record(rows.shape[0])
        return rows
    if (is_true := is_true_row(mask)) is not None:
        mask = mask & is_true
    capacity = padding.reserve_rows(mask.sum(0, keepdim=True))
    return torch.nonzero_static(mask, size=capacity, fill_value=0)[:, 0]


def any_of(mask: Tensor) -> bool:
    """For a check of the input. A padded run goes on, and does not fit if the answer is yes."""
    if not (padding := active()):
        return bool(mask.any())
    padding.require(mask.sum(0, keepdim=True), 0)
    return False
