"""Decompresses a LAZ file once, in helper processes, and shares its points among its readers."""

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

from pointcarlo.io.formats.las import codec, codec_pool
from pointcarlo.io.formats.las.codec_pool import CodecError, CodecPool, result_of
from pointcarlo.io.formats.las.compression import Decoder
from pointcarlo.io.formats.las.layout import read_range
from pointcarlo.threads import usable_cores

# The temporary folder must have room for this many copies, since the survey's store needs it too.
_ROOM = 4
_MOST_BYTES_IN_MEMORY = 1 << 25


class OnDisk:
    """Holds a large file's points in a temporary file, which vanishes with the last process."""

    shared: CodecPool | None = None

    def __init__(self, file: BinaryIO, decoder: Decoder, size: int) -> None:
        chunks, self._size = decoder.chunks, size
        self.threads = 2 if usable_cores() < 8 else 4
        """This many threads should read ahead."""
        firsts = [0, *accumulate(count for *_, count in chunks)]
        step = max(1, codec_pool.TASK_BYTES * len(chunks) // (firsts[-1] * size))
        self._firsts, self._count = firsts[:-1:step], firsts[-1]
        # Both files stay open after `close`, because a thread may still be using them.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        source, target = os.dup(file.fileno()), self._file.fileno()
        weakref.finalize(self, os.close, source)
        self._codec_pool = CodecPool([source, target])
        self._tasks = [
            self._codec_pool.submit(
                codec.unpack, source, chunks[n : n + step], decoder.scheme, target, firsts[n] * size
            )
            for n in range(0, len(chunks), step)
        ]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns the bytes of these rows, once they are decompressed."""
        first, last = np.searchsorted(self._firsts, [start, stop - 1], side="right") - 1
        for task in self._tasks[first : last + 1]:
            result_of(task)
        if stop == self._count and all(task.done() for task in reversed(self._tasks)):
            self.close()
        data = np.empty((stop - start) * self._size, np.uint8)
        if os.preadv(self._file.fileno(), [data.data], start * self._size) < len(data):
            raise CodecError("it did not decompress all the points")
        return data

    def close(self) -> None:
        self._codec_pool.close()


class InMemory:
    """Holds the points of one of many small files. The `shared` processes compress its copy."""

    threads = 0

    def __init__(self, file: BinaryIO, decoder: Decoder, size: int, shared: CodecPool) -> None:
        data = b"".join(read_range(file, start, start + n) for start, n, _ in decoder.chunks)
        table = [(count, length) for _, length, count in decoder.chunks]
        self._task = shared.submit(codec.decode, data, decoder.scheme, table)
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
def kept(file: BinaryIO, decoder: Decoder, size: int, shared: CodecPool | None) -> Iterator[None]:
    """Makes `find` return this file's points within the block, if helper processes suit it."""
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
    file: BinaryIO, decoder: Decoder, size: int, shared: CodecPool | None
) -> OnDisk | InMemory | None:
    counts = [count for *_, count in decoder.chunks]
    total = sum(counts) * size
    if shared and 0 < total <= _MOST_BYTES_IN_MEMORY:
        return InMemory(file, decoder, size, shared)
    if not codec_pool.are_worthwhile(sum(counts), max(counts, default=0) * size):
        return None
    has_room = shutil.disk_usage(tempfile.gettempdir()).free >= _ROOM * total
    return OnDisk(file, decoder, size) if has_room else None


def _key(file: BinaryIO) -> tuple[int, ...]:
    """The key has the process id, as a forked process lacks its parent's threads and helpers."""
    status = os.fstat(file.fileno())
    return os.getpid(), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
