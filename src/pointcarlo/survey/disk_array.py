"""An array in a temporary file, which threads fill and loader processes share."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from typing import IO, Any

import numpy as np

# Smaller arrays stay in memory, or a survey of tiny files would need too many open files.
_BYTES_KEPT_IN_MEMORY = 1 << 22
# The pages of a mapping count as resident for as long as it lives, so a larger one is not kept.
_MOST_BYTES_KEPT_MAPPED = 1 << 27
# One read gives less than 2 GiB.
_MOST_BYTES_JOINED = 1 << 28

# Returns an array of the given number of bytes.
Allocate = Callable[[int], np.ndarray]


def pageable(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


def _joined(spans: np.ndarray) -> np.ndarray:
    """Joins adjacent spans of bytes, since each read has to win back the GIL."""
    is_kept = np.ones(spans.shape, bool)
    stretches = spans[:, 0] // _MOST_BYTES_JOINED
    is_kept[:-1, 1] = is_kept[1:, 0] = (spans[:-1, 1] != spans[1:, 0]) | (np.diff(stretches) != 0)
    return spans[is_kept].reshape(-1, 2)


class NoRoomError(OSError):
    """The temporary folder is full, which is no fault of the file being read."""


class DiskArray:
    """The system removes the file with the last process that has it open, however that ends."""

    def __init__(self, dtype: np.typing.DTypeLike) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.length = 0
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._bytes: np.ndarray | None = np.empty(0, np.uint8)

    def write(self, rows: np.ndarray, start: int | None = None) -> int:
        """Writes the rows at `start`, or else at the end, and returns where they begin."""
        data = rows.view(np.uint8)
        with self._lock:
            start = self.length if start is None else start
            begin = start * self.dtype.itemsize
            if self._file is None and self._bytes is not None:
                if begin + len(data) <= _BYTES_KEPT_IN_MEMORY:
                    self._bytes = np.r_[self._bytes[:begin], data, self._bytes[begin + len(data) :]]
                else:
                    self._write(self._bytes, 0)
            if self._file is not None:
                self._write(data, begin)
            self.length = max(self.length, start + len(rows))
        return start

    def read(self, spans: np.ndarray, allocate: Allocate = pageable) -> np.ndarray:
        """Returns a copy of the rows in the spans [S, 2], and leaves no page resident."""
        spans = _joined(spans * self.dtype.itemsize)
        data, end = allocate(int(np.diff(spans).sum())), 0
        for start, stop in spans.tolist():
            part, end = data[end : end + stop - start], end + stop - start
            if self._file is None:
                part[:] = self.view().view(np.uint8)[start:stop]
            elif hasattr(os, "preadv"):  # threads need not take turns
                os.preadv(self._file.fileno(), [part.data], start)
            else:
                with self._lock:
                    self._file.seek(start)
                    self._file.readinto(part.data)  # type: ignore[attr-defined]
        return data.view(self.dtype)

    def view(self) -> np.ndarray:
        """Maps the array, for reading scattered rows. Copy what you need, and do not keep it."""
        if (data := self._bytes) is None:
            assert self._file is not None
            size = self.length * self.dtype.itemsize
            data = np.frombuffer(
                mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ), "u1"
            )
            self._bytes = data if size <= _MOST_BYTES_KEPT_MAPPED else None
        return data.view(self.dtype)

    def _write(self, data: np.ndarray, begin: int) -> None:
        try:
            file = self._file or self._adopt(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self._bytes = None
            file.seek(begin)
            while len(data):
                data = data[file.write(data.data) :]
        except OSError as error:
            raise NoRoomError(
                f"the points do not fit in the temporary folder {tempfile.gettempdir()} "
                f"({error.strerror}); set TMPDIR to another"
            ) from error

    def _adopt(self, file: IO[bytes]) -> IO[bytes]:
        self._file = file
        weakref.finalize(self, file.close)
        return file

    # Loader processes that are not forked get the file by its descriptor.
    def __getstate__(self) -> tuple[Any, ...]:
        if self._file is None:
            return self.dtype, self.length, self._bytes, None
        file = self._file.name if os.name == "nt" else reduction.DupFd(self._file.fileno())
        return self.dtype, self.length, None, file

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype, self.length, self._bytes, file = state
        self._lock, self._file = threading.Lock(), None
        if isinstance(file, str):
            self._adopt(os.fdopen(os.open(file, os.O_RDONLY | os.O_TEMPORARY), "rb", 0))  # type: ignore[attr-defined]
        elif file is not None:
            self._adopt(os.fdopen(file.detach(), "rb", 0))
