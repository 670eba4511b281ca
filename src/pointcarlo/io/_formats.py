"""Which module reads and writes each extension."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from pointcarlo.io._atomic import replacing
from pointcarlo.io._errors import FileError, PathName, Refusal, blaming
from pointcarlo.io._fields import AXES
from pointcarlo.io._scan import Scan


@dataclass(frozen=True)
class Format:
    name: str
    module_name: str
    writable: bool = False
    takes_columns: bool = False
    signature: bytes | None = None

    @property
    def module(self) -> ModuleType:
        return import_module(f"pointcarlo.io.{self.module_name}")


LAS = Format("LAS", "_las", writable=True, signature=b"LASF")
FORMATS = {
    ".las": LAS,
    ".laz": LAS,
}


def read(path: PathName, *, columns: str | Sequence[str] | None = None) -> Scan:
    """Read a point cloud or mesh. The extension, in any letter case, picks the format.

    Args:
        path: the file.
        columns: names for the columns of a text, NPY or `.bin` file, as a list or as
            `"x,y,z,intensity"`; `_` skips one. Formats that name their own fields ignore it.

    Raises:
        FileError: the file is missing, damaged, ambiguous or too large.
        ImportError: the format needs an extra; the message gives the install command.
    """
    path = Path(path)
    if path.is_dir():
        raise FileError(path, "it is a folder, not a file")
    kind = format_of(path)
    with blaming(path, f"it is damaged, or is not {kind.name}"), np.errstate(all="ignore"):
        _check_start(path, kind)
        if not kind.takes_columns:
            return kind.module.read(path)
        if isinstance(columns, str):
            columns = columns.replace(",", " ").split()
        return kind.module.read(path, None if columns is None else list(columns))


def write(path: PathName, scan: Scan) -> None:
    """Write a scan as LAS, LAZ, PLY, text or NPZ. The file appears whole or not at all.

    Whatever the format cannot hold as it is gets a `UserWarning`.

    Raises:
        FileError: the extension is not one that is written, or the file cannot be made.
    """
    for note in write_with_notes(path, scan):
        warnings.warn(f"{path}: {note}", stacklevel=2)


def write_with_notes(path: PathName, scan: Scan) -> list[str]:
    path = Path(path)
    kind = output_format_of(path)
    checked = replace(scan)  # fields may have been assigned since the scan was made
    checked._las_grid = scan._las_grid
    if clashes := [name for name in scan.fields if name in AXES or not name.strip()]:
        raise FileError(path, f"a field cannot be named {clashes[0]!r}")
    with blaming(path, f"it cannot be written as {kind.name}"), replacing(path) as temporary:
        return kind.module.write(temporary, checked, path.suffix.lower())


def format_of(path: Path) -> Format:
    if kind := FORMATS.get(path.suffix.lower()):
        return kind
    raise FileError(path, f"its extension is not one that is read: {' '.join(FORMATS)}")


def output_format_of(path: Path) -> Format:
    written = {suffix: kind for suffix, kind in FORMATS.items() if kind.writable}
    if kind := written.get(path.suffix.lower()):
        return kind
    raise FileError(path, f"its extension is not one that is written: {' '.join(written)}")


def _check_start(path: Path, kind: Format) -> None:
    if path.exists() and not path.is_file():
        raise Refusal("it is a pipe or a device; save the data to a file first")
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise Refusal("the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise Refusal("it is a Git LFS pointer, not the data; run `git lfs pull`")
    for suffix, other in FORMATS.items():
        if other is not kind and other.signature and start.startswith(other.signature):
            raise Refusal(f"it holds {other.name} data, not {kind.name}; rename it to {suffix}")
