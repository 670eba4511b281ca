"""Reads and writes the `.prj` file that gives the coordinate system of a file without one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pointcarlo.io.atomic import replacing
from pointcarlo.io.crs import UNREADABLE, assumptions, crs_from_text, las_wkt, same_crs
from pointcarlo.io.errors import FormatError, wrap_errors
from pointcarlo.io.limits import MAX_HEADER_BYTES

if TYPE_CHECKING:
    from pyproj import CRS


def find_prj(path: Path) -> Path | None:
    """Returns the `.prj` beside a file. That of `a.copc.laz` may be `a.copc.prj` or `a.prj`."""
    stems = dict.fromkeys([path.stem, path.stem.removesuffix(".copc").removesuffix(".COPC")])
    candidates = (path.with_name(stem + suffix) for stem in stems for suffix in (".prj", ".PRJ"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_prj(path: Path, notes: list[str]) -> CRS | None:
    """Returns the coordinate system in the `.prj` beside `path`, if there is one."""
    if (prj := find_prj(path)) is None:
        return None
    with wrap_errors(prj, "it cannot be read"), prj.open("rb") as file:
        crs = crs_from_text(file.read(MAX_HEADER_BYTES).decode(errors="replace"))
    if crs is None:
        notes.append(
            f"{prj.name} beside it cannot be understood; give --units if the unit is not the metre"
        )
        return None
    notes[:] = [note for note in notes if note != UNREADABLE]
    notes += [f"its coordinate system is read from {prj.name}", *assumptions(crs)]
    return crs


def write_prj(path: Path, crs: CRS) -> Path:
    """Writes a `.prj` for the file that is about to appear at `path`, and returns its path."""
    prj = find_prj(path)
    if prj and same_crs(read_prj(path, []), crs):
        return prj
    # The `.prj` of a file that is being replaced goes with it. Any other is not ours to change.
    if prj and not path.exists():
        raise FormatError(
            f"{prj.name} beside it gives another coordinate system; choose another name"
        )
    with replacing(prj := prj or path.with_suffix(".prj")) as temporary:
        temporary.write_text(las_wkt(crs), encoding="utf-8")
    return prj
