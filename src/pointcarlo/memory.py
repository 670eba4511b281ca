"""How much memory the process may use, and recognising that it has run out."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pointcarlo.control_groups import memory_limit

# The settings of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Has glibc keep freed arrays for the next ones. This holds for the whole process.

    By default it maps each large array anew. The system then clears every page again, and each
    release interrupts all the cores.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 1 << 30)):
            ctypes.CDLL(None).mallopt(setting, value)


def usable_memory() -> float:
    """Returns how many more bytes the host, the control group and `ulimit -v` leave."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    left = [psutil.virtual_memory().available, memory_limit() - used.rss]
    if hasattr(psutil, "RLIMIT_AS"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        left += [] if limit == psutil.RLIM_INFINITY else [limit - used.vms]
    return min(left)


@contextmanager
def memory_errors() -> Iterator[None]:
    """Raises MemoryError where torch or a new thread finds no memory on the host."""
    try:
        yield
    except RuntimeError as error:
        if not re.search(
            "can't allocate memory|not enough memory|bad_alloc|start new thread", str(error)
        ):
            raise
        raise MemoryError(str(error)) from error
