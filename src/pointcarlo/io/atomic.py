"""Files that appear whole or not at all."""

import glob
import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pointcarlo.io.errors import PathName

# Is given the finished temporary file, and may raise to have it discarded.
BeforeRename = Callable[[Path], None] | None


@contextmanager
def replacing(path: PathName, before_rename: BeforeRename = None) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_prefix(path)}{secrets.token_hex(4)}.part")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if before_rename:
            before_rename(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def discard_leftovers(path: Path) -> None:
    """Remove the temporary files of processes that were killed while they wrote `path`."""
    for leftover in path.parent.glob(f"{glob.escape(_prefix(path))}*.part"):
        leftover.unlink(missing_ok=True)


def _prefix(path: Path) -> str:
    # The checksum tells apart long names that start alike.
    return f".{path.name[:50]}.{zlib.crc32(os.fsencode(path.name)):08x}."
