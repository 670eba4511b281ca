"""Reads and writes a file with the module that its extension names."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from pointcarlo.io.atomic import BeforeRename, replacing
from pointcarlo.io.errors import FileError, FormatError, PathName, wrap_errors
from pointcarlo.io.fields import AXES, SKIPPED, common_names
from pointcarlo.io.prj import read_prj, write_prj
from pointcarlo.io.scan import Scan


@dataclass(frozen=True)
class Format:
    name: str
    module_name: str
    writable: bool = False
    takes_columns: bool = False
    holds_crs: bool = True
    signatures: tuple[bytes, ...] = ()

    @property
    def module(self) -> ModuleType:
        return import_module(f"pointcarlo.io.formats.{self.module_name}")


COPC = ".copc.laz"
LAS = Format("LAS", "las", writable=True, signatures=(b"LASF",))
_TEXT = Format("text", "text", writable=True, takes_columns=True, holds_crs=False)
_HDF5 = Format("HDF5", "hdf5", takes_columns=True, signatures=(b"\x89HDF",))
FORMATS = {
    ".las": LAS,
    ".laz": LAS,
    ".ply": Format("PLY", "ply", writable=True, signatures=(b"ply\n", b"ply\r", b"ply \n")),
    ".pcd": Format("PCD", "pcd", signatures=(b"# .PCD",)),
    ".e57": Format("E57", "e57", signatures=(b"ASTM-E57",)),
    ".obj": Format("OBJ", "obj"),
    ".off": Format("OFF", "off", signatures=(b"OFF\n", b"OFF\r")),
    ".stl": Format("STL", "stl"),
    ".csv": _TEXT,
    ".tsv": _TEXT,
    ".txt": _TEXT,
    ".xyz": _TEXT,
    ".pts": replace(_TEXT, writable=False),
    ".bin": Format("KITTI", "kitti", takes_columns=True),
    ".npy": Format("NPY", "npy", takes_columns=True, signatures=(b"\x93NUMPY",)),
    ".npz": Format("NPZ", "npz", writable=True, takes_columns=True),
    ".h5": _HDF5,
    ".hdf5": _HDF5,
}


def read(path: PathName, *, columns: str | Sequence[str] | None = None) -> Scan:
    """Read a point cloud or a mesh. The extension, in any letter case, picks the format.

    Args:
        path: The file.
        columns: Names for the columns of a table that has none, as a list or as
            `"x,y,z,intensity"`; `_` skips one. Formats that name their own fields ignore it.

    Raises:
        FileError: The file is missing, damaged, ambiguous or too large.
        ImportError: The format needs another package. The message says how to install it.
    """
    return read_with_options(Path(path), columns)


def read_with_options(path: Path, columns: str | Sequence[str] | None, **options: bool) -> Scan:
    """Does what `read` does, and passes the `options` to the format's reader."""
    if path.is_dir():
        raise FileError(path, "it is a folder, not a file")
    kind = format_of(path)
    with wrap_errors(path, f"it is damaged, or is not {kind.name}"), np.errstate(all="ignore"):
        check_start(path, kind)
        names = [_column_list(columns)] if kind.takes_columns else []
        scan = kind.module.read(path, *names, **options)
        if scan.crs is None and kind is not LAS:  # The LAS reader has already looked.
            scan.crs = read_prj(path, scan.notes)
    return scan


def write(path: PathName, scan: Scan) -> None:
    """Write a scan as LAS, LAZ, COPC, PLY, text or NPZ. The file appears whole or not at all.

    It issues a `UserWarning` for anything that the format cannot hold as it is.

    Raises:
        FileError: The extension is not one that can be written, or the file cannot be made.
    """
    for note in write_with_notes(path, scan):
        warnings.warn(f"{path}: {note}", stacklevel=2)


def write_with_notes(
    path: PathName, scan: Scan, before_rename: BeforeRename = None, keep_names: bool = False
) -> list[str]:
    """Writes a scan and returns notes. `keep_names` spells its fields as its source file did."""
    path = Path(path)
    kind = output_format_of(path)
    checked = replace(scan)  # This checks any fields that were assigned since the scan was made.
    checked._las_grid = scan._las_grid
    if keep_names:
        checked._spellings, checked._numerals = scan._spellings, scan._numerals
    if clashes := [name for name in scan.fields if name in AXES or not name.strip()]:
        raise FileError(path, f"a field cannot be named {clashes[0]!r}")
    with (
        wrap_errors(path, f"it cannot be written as {kind.name}"),
        replacing(path, before_rename) as temporary,
    ):
        notes = kind.module.write(temporary, checked, suffix_of(path))
        if scan.crs is not None and not kind.holds_crs:
            prj = write_prj(path, scan.crs)
            notes.append(f"{kind.name} cannot hold the CRS, so it is written to {prj.name}")
    return notes


def suffix_of(path: Path) -> str:
    return COPC if path.name.lower().endswith(COPC) else path.suffix.lower()


def stem_of(path: Path) -> str:
    """Returns a file's name without its extension, of which `.copc.laz` is one."""
    return path.name[: len(path.name) - len(suffix_of(path))]


def format_of(path: Path) -> Format:
    if kind := FORMATS.get(path.suffix.lower()):
        return kind
    raise FileError(path, f"its extension is not one that can be read: {' '.join(FORMATS)}")


def output_format_of(path: Path) -> Format:
    written = {suffix: kind for suffix, kind in FORMATS.items() if kind.writable}
    if kind := written.get(path.suffix.lower()):
        return kind
    raise FileError(path, f"its extension is not one that can be written: {' '.join(written)}")


def _column_list(columns: str | Sequence[str] | None) -> list[str] | None:
    if columns is None:
        return None
    names = columns.replace(",", " ").split() if isinstance(columns, str) else list(columns)
    if not set(AXES) <= set(common_names(name for name in names if name != SKIPPED)):
        raise FormatError(f"--columns must name x, y and z, not only {','.join(names)!r}")
    return names


def check_start(path: Path, kind: Format) -> None:
    """Refuses a file whose first bytes show that it is something else, and says what it is."""
    if path.exists() and not path.is_file():
        raise FormatError("it is a pipe or a device; save the data to a file first")
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise FormatError("the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer, not the data; run `git lfs pull`")
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b\x08")) and kind.name not in ("NPZ", "KITTI"):
        raise FormatError(
            "it is a zip or gzip archive, or a workbook; unpack it or export it as CSV"
        )
    for suffix, other in FORMATS.items():
        if other is not kind and start.startswith(other.signatures):
            raise FormatError(f"it holds {other.name} data, not {kind.name}; rename it to {suffix}")
