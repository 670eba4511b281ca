"""How much memory the process may use, and recognising that it has run out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pointcarlo.control_groups import memory_limit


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
