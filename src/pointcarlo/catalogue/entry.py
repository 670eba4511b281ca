"""One file of a data set, with its category and its split."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pointcarlo import io
from pointcarlo.catalogue.source import Columns, Source
from pointcarlo.io.chunks import read_chunks, read_corners
from pointcarlo.io.errors import wrap_errors
from pointcarlo.progress import log_notes

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
SPLIT_OF_NAME = {"val": VALIDATION, "valid": VALIDATION, **{split: split for split in SPLITS}}


class Conventions(NamedTuple):
    """What is known about a published data set, but is not stated in its files."""

    columns: Columns = None
    read: Callable[[Path], io.Scan] | None = None
    class_names: Mapping[int, str] = MappingProxyType({})
    spacing: float | None = None
    indoors: bool = False


class Entry(NamedTuple):
    path: Path
    category: str = ""
    split: str | None = None
    conventions: Conventions = Conventions()
    sidecars: tuple[Path, ...] = ()
    """These are the other files that its labels or fields come from."""

    def holding(self, scan: io.Scan) -> "Entry":
        """Returns an entry that gives this scan instead of reading the file."""
        return self._replace(conventions=self.conventions._replace(read=lambda _: scan))

    def read(self, columns: Columns) -> io.Scan:
        if self.conventions.read:
            return self.conventions.read(self.path)
        return io.read(self.path, columns=columns or self.conventions.columns)

    def open(self, columns: Columns) -> Source:
        """Reads the whole file, and logs its notes."""
        source = Source(self.read(columns), str(self.path))
        log_notes(self.path, [*source.scan.notes, *passed_over(int((~source.usable).sum()))])
        return source

    def chunks(self, fields: Collection[str], columns: Columns) -> Iterator[io.Scan]:
        """Reads the file in bounded chunks, if its format allows. The first has every field."""
        if self.conventions.read:
            return iter([self.read(columns)])
        return read_chunks(self.path, fields, columns or self.conventions.columns)

    def corners(self, columns: Columns) -> tuple[io.Scan, int]:
        return read_corners(self.path, columns or self.conventions.columns)


def passed_over(count: int) -> list[str]:
    return [f"{count:,} points have no finite position and are skipped"] if count else []


def read_text(path: Path) -> str:
    with wrap_errors(path, "it is not UTF-8 text"):
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> list[str]:
    """Returns the stripped lines that are not blank."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def listed_file(path: Path, listing: Path) -> Path:
    if not path.is_file():
        raise io.FileError(listing, f"it lists {path}, which does not exist")
    return path
