"""One file of a data set, and what its place there says about it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pointcarlo import io
from pointcarlo.data._files import Columns, Source
from pointcarlo.io._chunks import read_chunks
from pointcarlo.io._errors import blaming

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
SPLIT_OF_NAME = {"val": VALIDATION, "valid": VALIDATION, **{split: split for split in SPLITS}}


class Layout(NamedTuple):
    """What a published data set's files leave unsaid."""

    columns: Columns = None
    read: Callable[[Path], io.Scan] | None = None
    class_names: Mapping[int, str] = MappingProxyType({})
    spacing: float | None = None
    indoors: bool = False


class Entry(NamedTuple):
    path: Path
    category: str
    split: str | None
    layout: Layout = Layout()

    def open(self, columns: Columns) -> Source:
        if self.layout.read is None:
            return Source(self.path, columns or self.layout.columns)
        return Source(self.layout.read(self.path), name=str(self.path))

    def pieces(
        self, fields: Collection[str], columns: Columns, on_note: Callable[[str], object]
    ) -> Iterator[Source]:
        """The file in bounded pieces, where its format allows. The first has every field."""
        if self.layout.read is None:
            scans = read_chunks(self.path, fields, columns or self.layout.columns)
        else:
            scans = iter([self.layout.read(self.path)])
        for scan in scans:
            for note in scan.notes:
                on_note(note)
            yield Source(scan, name=str(self.path), on_note=on_note)


def read_text(path: Path) -> str:
    with blaming(path, "it is not UTF-8 text"):
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def listed_file(path: Path, listing: Path) -> Path:
    if not path.is_file():
        raise io.FileError(listing, f"it lists {path}, which does not exist")
    return path
