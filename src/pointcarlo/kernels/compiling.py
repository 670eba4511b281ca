"""Lets a program tell its user why the first call waits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_callbacks: list[Callable[[], object]] = []


@contextmanager
def on_first_compilation(callback: Callable[[], object]) -> Iterator[None]:
    """Calls `callback` once, if a kernel inside the block is not in the cache."""
    _callbacks.append(callback)
    try:
        yield
    finally:
        with suppress(ValueError):
            _callbacks.remove(callback)


def announce() -> None:
    while _callbacks:
        _callbacks.pop()()
