"""An array in a temporary file, which loader processes share."""

import mmap
import os
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np

# The pages of a mapping count as resident for as long as it lives, so a larger one is not kept.
_MOST_BYTES_KEPT_MAPPED = 1 << 27


class DiskArray:
    """The system removes the file with the last process that has it open, however that ends."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.length = dtype, 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._mapped: np.ndarray | None = None
        weakref.finalize(self, self._file.close)

    def write(self, start: int, rows: np.ndarray) -> None:
        data = rows.view(np.uint8).data
        try:
            self._file.seek(start * self.dtype.itemsize)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise OSError(
                f"the points do not fit in the temporary folder {tempfile.gettempdir()} "
                f"({error.strerror}); set TMPDIR to another"
            ) from error
        self.length, self._mapped = max(self.length, start + len(rows)), None

    def view(self) -> np.ndarray:
        """Read-only. Copy what you need from it, and let it go."""
        if self._mapped is not None:
            return self._mapped
        if not self.length:
            return np.empty(0, self.dtype)
        size = self.length * self.dtype.itemsize
        mapping = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        array = np.frombuffer(mapping, self.dtype)
        self._mapped = array if size <= _MOST_BYTES_KEPT_MAPPED else None
        return array

    # For loader processes that are not forked.
    def __getstate__(self) -> tuple[Any, ...]:
        file = self._file.name if os.name == "nt" else reduction.DupFd(self._file.fileno())
        return self.dtype, self.length, file

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype, self.length, file = state
        if os.name == "nt":
            descriptor = os.open(file, os.O_RDONLY | os.O_TEMPORARY)  # type: ignore[attr-defined]
        else:
            descriptor = file.detach()
        self._file, self._mapped = os.fdopen(descriptor, "rb", buffering=0), None
        weakref.finalize(self, self._file.close)
