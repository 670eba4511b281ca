"""Reads and writes NumPy's NPZ, the one format that holds any scan exactly."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from pointcarlo.io.fields import spelled, unused_name
from pointcarlo.io.formats.arrays import scan_from_arrays
from pointcarlo.io.formats.npy import read_array
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan

_DEFLATE_BEST_RATIO = 1032
_OWN_NAMES = ("points", "faces", "crs")


def read(path: Path, columns: list[str] | None) -> Scan:
    arrays, notes = {}, []
    with ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_size(0, len(members))
        unpacked = sum(member.file_size for member in members)
        check_claim(unpacked, path.stat().st_size * _DEFLATE_BEST_RATIO, "bytes")
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as stream:
                array = read_array(stream, member.file_size)
            if array is None:
                notes.append(f"array {name!r} holds pickled objects, which are never loaded")
            else:
                arrays[name] = array
    return scan_from_arrays(arrays, columns, notes)


def write(path: Path, scan: Scan, suffix: str) -> list[str]:
    notes = []
    arrays = {"points": scan.points}
    for name, values in spelled(scan, scan.fields).items():
        own_name = unused_name(name, [*_OWN_NAMES, *scan.fields]) if name in _OWN_NAMES else name
        if own_name != name:
            notes.append(
                f"NPZ cannot hold field {name!r} under that name, so it is written as {own_name!r}"
            )
        arrays[own_name] = values
    if scan.faces is not None:
        arrays["faces"] = scan.faces
    if scan.crs is not None:
        arrays["crs"] = np.array(scan.crs.to_wkt())
    # np.savez takes names as keywords, so it cannot store a field called "file".
    with ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                # Text of varying length could only be pickled.
                if values.dtype.kind in "OT":
                    values = np.array(values.tolist(), dtype=str)
                npy.write_array(stream, values, allow_pickle=False)
    return notes
