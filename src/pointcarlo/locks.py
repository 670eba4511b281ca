"""Locks that keep two runs from writing the same files."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from pointcarlo.io import FileError


@contextmanager
def locked(path: Path, seconds: float = 0) -> Iterator[None]:
    """Holds a lock that ends with its process. Raises TimeoutError if another process has it.

    Where a cluster's file system has no such locks, there is none. A mere lock file would outlast
    a job that is killed, and block the next one.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        has_locks = _can_lock(path)
    except OSError as error:
        cause = str(error.strerror).lower()
        raise FileError(path.parent, f"it cannot be written to: {cause}") from error
    if not has_locks:
        yield
        return
    with filelock.FileLock(path, timeout=seconds, thread_local=False):
        yield


def _can_lock(path: Path) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL):
            return False
        raise
    finally:
        os.close(descriptor)
    return True
