"""Telling the user how far the work has come, and what was assumed on the way."""

import logging
from collections.abc import Callable, Iterable

# Called with the fraction done and a line of text about it.
Progress = Callable[[float, str], None]

log = logging.getLogger("pointcarlo")


def silent(fraction: float, text: str) -> None:
    pass


def share_of(progress: Progress, number: int, count: int) -> Progress:
    """Scales the progress of one of `count` items, which are numbered from 0."""
    return lambda fraction, text: progress((number + fraction) / count, text)


def log_notes(file: object, notes: Iterable[str]) -> None:
    for note in notes:
        log.info("%s: %s", file, note)
