"""A LAZ file's points, decoded once and in other processes for all who read them meanwhile."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from pointcarlo.io.formats.las import coder, coders
from pointcarlo.io.formats.las.coders import CoderError, Coders, result_of
from pointcarlo.io.formats.las.compression import Decoder
from pointcarlo.io.formats.las.layout import read_range

# The temporary folder must have this many times their size free: the scene store needs it too.
_ROOM = 4
_MOST_BYTES_IN_MEMORY = 1 << 25


class OnDisk:
    """For a large file. The system removes the copy with the last process that has it open."""

    threads = 2
    """That should read it ahead."""
    shared: Coders | None = None

    def __init__(self, file: BinaryIO, decoder: Decoder, size: int) -> None:
        chunks, self._size = decoder.chunks, size
        firsts = [0, *accumulate(count for *_, count in chunks)]
        step = max(1, coders.TASK_BYTES * len(chunks) // (firsts[-1] * size))
        self._firsts, self._count = firsts[:-1:step], firsts[-1]
        # Both outlast `close`, as long as a thread may be using them.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        source, target = os.dup(file.fileno()), self._file.fileno()
        weakref.finalize(self, os.close, source)
        self._coders = Coders([source, target])
        self._tasks = [
            self._coders.submit(
                coder.unpack, source, chunks[n : n + step], decoder.scheme, target, firsts[n] * size
            )
            for n in range(0, len(chunks), step)
        ]

    def read(self, start: int, stop: int) -> np.ndarray:
        """The bytes of these rows, once they are decoded."""
        first, last = np.searchsorted(self._firsts, [start, stop - 1], side="right") - 1
        for task in self._tasks[first : last + 1]:
            result_of(task)
        if all(task.done() for task in reversed(self._tasks)):
            self.close()
        data = np.empty((stop - start) * self._size, np.uint8)
        if os.preadv(self._file.fileno(), [data.data], start * self._size) < len(data):
            raise CoderError("it left points out")
        return data

    def close(self) -> None:
        self._coders.close()


class InMemory:
    """For one of many small files. The `shared` processes also compress its copy."""

    threads = 0

    def __init__(self, file: BinaryIO, decoder: Decoder, size: int, shared: Coders) -> None:
        data = b"".join(read_range(file, start, start + n) for start, n, _ in decoder.chunks)
        table = [(count, length) for _, length, count in decoder.chunks]
        self._task = shared.submit(coder.decode, data, decoder.scheme, table)
        self._size, self.shared = size, shared

    def read(self, start: int, stop: int) -> np.ndarray:
        points = np.frombuffer(result_of(self._task), np.uint8)
        return points[start * self._size : stop * self._size].copy()

    def close(self) -> None:
        self._task.cancel()


_lock = threading.RLock()
_decoded: dict[tuple[int, ...], OnDisk | InMemory] = {}
_users: Counter[tuple[int, ...]] = Counter()


@contextmanager
def kept(file: BinaryIO, decoder: Decoder, size: int, shared: Coders | None) -> Iterator[None]:
    """While any such block lasts, `find` gives this file's points, if it is suited."""
    key = _key(file)
    with _lock:
        if key not in _decoded and (points := _begin(file, decoder, size, shared)):
            _decoded[key] = points
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            unused = None
            if not _users[key]:
                del _users[key]
                unused = _decoded.pop(key, None)
        if unused:
            unused.close()


def find(file: BinaryIO) -> OnDisk | InMemory | None:
    return _decoded.get(_key(file))


def _begin(
    file: BinaryIO, decoder: Decoder, size: int, shared: Coders | None
) -> OnDisk | InMemory | None:
    counts = [count for *_, count in decoder.chunks]
    total = sum(counts) * size
    if shared and 0 < total <= _MOST_BYTES_IN_MEMORY:
        return InMemory(file, decoder, size, shared)
    if not coders.are_worthwhile(sum(counts), max(counts, default=0) * size):
        return None
    has_room = shutil.disk_usage(tempfile.gettempdir()).free >= _ROOM * total
    return OnDisk(file, decoder, size) if has_room else None


def _key(file: BinaryIO) -> tuple[int, ...]:
    """A forked process has neither the threads nor the children of its parent."""
    status = os.fstat(file.fileno())
    return os.getpid(), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
