"""Reads HDF5 with its arrays at the top level, as in the ModelNet40 and ShapeNetPart releases."""

import math
from pathlib import Path
from typing import Any

from pointcarlo.io.errors import FormatError, import_extra
from pointcarlo.io.formats.arrays import scan_from_arrays
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan


def read(path: Path, columns: list[str] | None) -> Scan:
    h5py = import_extra("h5py")
    arrays, notes = {}, []
    with h5py.File(path, "r", locking=False) as file:
        check_size(0, len(file))
        for name in file:
            # Links and external storage would read other files.
            item = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
            if isinstance(item, h5py.Dataset) and _is_plain(item):
                _check_stored(name, item, path.stat().st_size)
                arrays[name] = item[...]
            else:
                notes.append(f"{name!r} is not a plain array and is left out")
    return scan_from_arrays(arrays, columns, notes)


def _is_plain(dataset: Any) -> bool:
    elsewhere = dataset.is_virtual or dataset.external
    return not (elsewhere or dataset.dtype.hasobject or dataset.shape is None)


def _check_stored(name: str, dataset: Any, file_size: int) -> None:
    """Refuses an array that was never fully written, which HDF5 would fill in at any size."""
    if dataset.chunks is None:
        check_claim(dataset.nbytes, min(dataset.id.get_storage_size(), file_size), "bytes")
    else:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        if dataset.id.get_num_chunks() < math.prod(-(-side // chunk) for side, chunk in sides):
            raise FormatError(
                f"array {name!r} of shape {list(dataset.shape)} was never fully written"
            )
    check_size(math.prod(dataset.shape[:-1]))
