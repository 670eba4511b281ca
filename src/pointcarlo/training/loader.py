"""Makes batches in other processes, and hands them over through a ring of shared buffers.

A `DataLoader` alone sends each tensor in a new shared file. Opening it and touching its pages
would take time from the process that launches the GPU's work.
"""

import itertools
import math
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pointcarlo.models.batch import Batch
from pointcarlo.threads import map_ahead

_AHEAD_PER_WORKER = 2
_ALIGNMENT = 64
# Without workers, a thread makes the next batch if so many cores would otherwise wait for it.
_CORES_TO_WORK_AHEAD = 4
# Python 3.14 no longer forks by default, but forked workers start with the kernels loaded.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# Augmentation adds points, so a batch may exceed its budget.
_SPARE_ROOM = 1.1


def load(
    batches: Dataset[Batch], numbers: Iterator[int], points: int, device: torch.device, workers: int
) -> Iterator[Batch]:
    """Yields the batches with these numbers, in pinned memory if `device` is a GPU.

    A batch is expected to have no more than about `points` points.
    """

    def pinned(batch: Batch) -> Batch:
        if device.type != "cuda":
            return batch
        packing = _Packing.of(batch)
        packing.write(batch, buffer := _buffer(packing.size, device))
        return packing.view(buffer)

    if not workers:
        threads = int(device.type == "cpu" and torch.get_num_threads() >= _CORES_TO_WORK_AHEAD)
        yield from map_ahead(lambda number: pinned(batches[number]), numbers, threads)
        return
    if (number := next(numbers, None)) is None:
        return
    # Forked workers inherit the kernels that this loads.
    first = batches[number]
    points = min(points, 2 * len(first.points))  # the data may fill little of a large budget
    size = _aligned(
        _SPARE_ROOM * points * _Packing.of(first).size_per_row + _ALIGNMENT * len(first)
    )
    # Besides the buffers that the workers fill, one is waiting and one is being copied.
    ring = _shared_buffers(_AHEAD_PER_WORKER * workers + 2, size)

    def receive(sent: "Batch | _Parcel") -> Batch:
        if isinstance(sent, Batch):
            return pinned(sent)
        packing = sent.packing
        buffer = _buffer(packing.size, device)
        # NumPy's copy releases the GIL and, unlike torch's, uses only this thread.
        np.copyto(buffer.numpy(), ring.numpy()[sent.slot, : packing.size])
        return packing.view(buffer)

    loader = DataLoader(
        _Sender(batches, ring),
        None,
        sampler=zip(itertools.cycle(range(len(ring))), numbers),
        num_workers=workers,
        collate_fn=_unchanged,
        prefetch_factor=_AHEAD_PER_WORKER,
        multiprocessing_context=_START_METHOD,
    )
    # A spawned worker would run the user's script again, although it needs nothing from it.
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        sent = iter(loader)
    finally:
        sys.modules["__main__"] = script
    yield from map_ahead(receive, itertools.chain([first], sent), 1)


class _Part(NamedTuple):
    start: int
    stop: int
    dtype: torch.dtype
    shape: tuple[int, ...]


class _Packing(NamedTuple):
    """Holds a batch's fields, with each tensor replaced by its place in a buffer of bytes."""

    fields: list[object]
    size: int

    @classmethod
    def of(cls, batch: Batch) -> "_Packing":
        fields, size = list[object](batch), 0
        for number, field in enumerate(batch):
            if isinstance(field, Tensor):
                fields[number] = _Part(size, size + field.nbytes, field.dtype, tuple(field.shape))
                size += _aligned(field.nbytes)
        return cls(fields, size)

    @property
    def size_per_row(self) -> int:
        parts = (field for field in self.fields if isinstance(field, _Part))
        return sum(part.dtype.itemsize * math.prod(part.shape[1:]) for part in parts)

    def view(self, buffer: Tensor) -> Batch:
        return Batch._make(
            buffer[f.start : f.stop].view(f.dtype).view(f.shape) if isinstance(f, _Part) else f
            for f in self.fields
        )

    def write(self, batch: Batch, buffer: Tensor) -> None:
        for place, field in zip(self.view(buffer), batch, strict=True):
            if isinstance(place, Tensor) and isinstance(field, Tensor):
                np.copyto(place.numpy(), field.numpy())


class _Parcel(NamedTuple):
    slot: int
    packing: _Packing


class _Sender(Dataset[Batch | _Parcel]):
    def __init__(self, batches: Dataset[Batch], ring: Tensor) -> None:
        self._batches, self._ring = batches, ring

    def __getitem__(self, order: tuple[int, int]) -> Batch | _Parcel:
        """Writes a batch to its buffer. One that is too large is returned as it is."""
        slot, number = order
        packing = _Packing.of(batch := self._batches[number])
        if packing.size > len(buffer := self._ring[slot]):
            return batch
        packing.write(batch, buffer)
        return _Parcel(slot, packing)


def _shared_buffers(count: int, size: int) -> Tensor:
    try:
        return torch.empty(count, size, dtype=torch.uint8).share_memory_()
    except RuntimeError as error:
        raise MemoryError(
            f"the loader processes need {count * size / 1e6:,.0f} MB of shared memory: lower "
            "--workers or, in Docker, raise --shm-size"
        ) from error


def _aligned(size: float) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT


def _buffer(size: int, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return torch.empty(size, dtype=torch.uint8)
    with torch.cuda.device(device):  # a new thread would otherwise use the first GPU
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)


def _unchanged(sent: object) -> object:
    return sent
