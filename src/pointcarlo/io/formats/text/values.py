"""Turns a column of cells into numbers, or into text if it does not hold numbers."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, COLOURS, NORMALS, fits, has_common_meaning
from pointcarlo.io.formats.text.lines import NUMBER, is_number

_ALWAYS_FLOATS = (*AXES, *NORMALS, *COLOURS)
_MISSING = ["", "na", "n/a", "#n/a", "null", "none", "-"]


def column_values(
    name: str, cells: pa.ChunkedArray, line_numbers: np.ndarray, decimal_comma: bool
) -> np.ndarray:
    """Returns floats, integers if every number is whole, or strings. `name` is a common name."""
    parts, row = [np.empty(0)], 0
    for chunk in cells.chunks:
        if isinstance(numbers := _numbers(chunk, name, decimal_comma), int):
            cell = chunk[numbers].as_py()
            if name in (*_ALWAYS_FLOATS, "intensity") or is_number(cell):
                raise _bad_cell(name, cell, line_numbers[row + numbers])
            return _strings(cells)
        parts.append(numbers)
        row += len(chunk)
    values = np.concatenate(parts)
    if name in _ALWAYS_FLOATS:
        return values
    may_identify = not has_common_meaning(name) and not name.startswith("column_")
    if may_identify and pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py():
        return _strings(cells)  # An identifier such as 007 is not the number 7.
    if ((np.abs(values) >= 2.0**53) & (np.abs(values) <= 2.0**64)).any():
        for dtype in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return pc.ascii_ltrim(cells, "+").cast(dtype).to_numpy()
        if pc.any(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING))).as_py():
            return _strings(cells)  # Floats would lose digits, and integers cannot be missing.
        return values
    return next((values.astype(t) for t in (np.int32, np.int64) if fits(values, t)), values)


def _numbers(cells: pa.Array, name: str, decimal_comma: bool) -> np.ndarray | int:
    """Returns the numbers in the cells, or else the index of the first cell that holds none."""
    if decimal_comma:
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64()).to_numpy()
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if name not in AXES:
        cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING)), "nan", cells)
    is_good = pc.match_substring_regex(cells, f"(?i)^{NUMBER.replace(',', '')}$")
    first_bad = pc.index(is_good, False).as_py()
    return first_bad if first_bad >= 0 else cells.cast(pa.float64()).to_numpy()


def _strings(cells: pa.ChunkedArray) -> np.ndarray:
    return cells.to_numpy().astype(np.dtypes.StringDType())


def _bad_cell(name: str, cell: str, number: int) -> FormatError:
    if not cell:
        return FormatError(f"line {number} has an empty {name} coordinate")
    cause = "with another decimal mark than above" if is_number(cell) else "which is not a number"
    return FormatError(f"line {number} has {cell[:40]!r} for {name}, {cause}")
