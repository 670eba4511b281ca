"""Writes files so that they appear whole or not at all."""

import errno
import glob
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pointcarlo.io.errors import FileError, PathName

# This callback receives the finished temporary file, and may raise to have it discarded.
BeforeRename = Callable[[Path], None] | None

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: PathName, before_rename: BeforeRename = None) -> Iterator[Path]:
    """Yields a temporary path beside `path`, and renames it to `path` if the block succeeds.

    The OSError of a full disk or a read-only folder names `path`, not the temporary file.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_prefix(path)}{secrets.token_hex(4)}.part")
    try:
        temporary.touch()
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if before_rename:
            before_rename(temporary)
        temporary.replace(path)
    except OSError as error:
        is_full = error.errno in _OUT_OF_SPACE and error.filename is None
        if is_full or error.filename == str(temporary):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: PathName, size: int = 0) -> None:
    """Raises a FileError unless a file of `size` bytes can be made at `path`. It creates nothing.

    Call it before long work, so that a full disk or a read-only folder is named at once.
    """
    try:
        folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
        disk = shutil.disk_usage(folder)
    except OSError as error:
        raise FileError(path, f"it cannot be written: {str(error.strerror).lower()}") from error
    # Some network file systems report a size of zero.
    if disk.total and disk.free < size:
        raise FileError(
            path,
            f"there is no space left for it: it needs {size / 1e6:,.1f} MB, and {folder} has "
            f"{disk.free / 1e6:,.1f} MB free",
        )


def discard_leftovers(path: Path) -> bool:
    """Removes the temporary files of earlier writers of `path`. Returns whether there were any."""
    leftovers = list(path.parent.glob(f"{glob.escape(_prefix(path))}*.part"))
    for leftover in leftovers:
        leftover.unlink(missing_ok=True)
    return bool(leftovers)


def _prefix(path: Path) -> str:
    # The checksum tells apart long names that start alike.
    return f".{path.name[:50]}.{zlib.crc32(os.fsencode(path.name)):08x}."
