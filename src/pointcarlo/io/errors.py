"""The error that reading and writing raise, and how other failures are turned into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType

from pointcarlo.terminal import printable

PathName = str | PathLike[str]


class FileError(ValueError):
    """A file that cannot be read or written. The message names the file and the cause."""

    def __init__(self, path: PathName, cause: str) -> None:
        super().__init__(path, cause)
        self.path = Path(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {printable(' '.join(self.cause.split()))}"


class FormatError(Exception):
    """Data that does not fit its format. `wrap_errors` adds the file's name to it."""


@contextmanager
def wrap_errors(path: PathName, summary: str) -> Iterator[None]:
    """Turns any failure into a FileError. `summary` introduces the messages of other libraries."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{path}: {error}") from error
    except (FileError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except FormatError as error:
        raise FileError(path, str(error)) from None
    except MemoryError:
        raise FileError(path, "it does not fit in memory; split it into smaller files") from None
    except BaseException as error:  # A panic in the LAZ decoder is not an Exception.
        if isinstance(error, OSError) and error.strerror:
            raise FileError(path, error.strerror.lower()) from error
        detail = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise FileError(path, f"{summary} ({detail})") from error


def import_extra(module: str) -> ModuleType:
    """Imports an optional dependency, whose package has the name of its module."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"this format needs {module}: pip install {module}") from error
