"""Reads NumPy's NPY. Nothing is ever unpickled."""

import math
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from pointcarlo.io.errors import FormatError
from pointcarlo.io.formats.arrays import scan_from_arrays
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan


def read(path: Path, columns: list[str] | None) -> Scan:
    with path.open("rb") as file:
        array = read_array(file, path.stat().st_size)
    if array is None:
        raise FormatError(
            "it holds pickled Python objects, which are never loaded; save plain arrays"
        )
    return scan_from_arrays({"points": array}, columns, [])


def read_array(stream: IO[bytes], size: int) -> np.ndarray | None:
    """Reads the array in a stream of `size` bytes, or returns None if it holds objects."""
    old = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        return None
    check_claim(math.prod(shape), (size - stream.tell()) // max(dtype.itemsize, 1), "values")
    check_size(max(shape, default=0))
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
