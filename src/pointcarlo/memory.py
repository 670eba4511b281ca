"""Recognising that the host has run out of memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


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
