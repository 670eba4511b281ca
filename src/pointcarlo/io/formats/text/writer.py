"""Writes a scan as delimited text, with as many digits as each value needs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pointcarlo.io.fields import AXES, colour_levels, flat_columns, spelled
from pointcarlo.io.scan import Scan

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_PER_BLOCK = 50_000
_joined = pc.binary_join_element_wise  # Its last argument goes between the others.


def write(path: Path, scan: Scan, suffix: str) -> list[str]:
    notes = [] if scan.faces is None else ["text cannot hold faces, so they are left out"]
    levels = colour_levels(scan.fields)
    if all(values.max(initial=0) <= 1 for values in levels.values()):
        levels = {}  # Levels of 0 and 1 would be read back as fractions.
    delimiter = _DELIMITERS.get(suffix, " ")
    columns = dict(zip(AXES, scan.points.T, strict=True))
    for name, values in flat_columns(scan.fields | levels, notes).items():
        is_text = values.dtype.kind not in "biuf"
        columns[name] = (
            _escape_formulas(values, f"text in field {name!r}", notes) if is_text else values
        )
    for name, cells in (scan._numerals or {}).items():
        if name in columns:
            columns[name] = pc.if_else(pc.equal(cells, ""), '""' * (delimiter == " "), cells)

    names = _escape_formulas(np.array(list(spelled(scan, columns))), "a field name", notes)
    header = names if all(map(str.isidentifier, names)) else _cells(names).to_pylist()
    with path.open("wb") as file, ThreadPoolExecutor() as pool:
        if scan.fields or suffix != ".xyz" or not len(scan):
            file.write(f"{delimiter.join(header)}\n".encode())
        for start in range(0, len(scan), _ROWS_PER_BLOCK):
            cells = pool.map(_cells, (v[start : start + _ROWS_PER_BLOCK] for v in columns.values()))
            lines = _joined(_joined(*cells, delimiter), "\n", "")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    return notes


def _cells(values: np.ndarray | pa.ChunkedArray) -> pa.Array:
    """Formats a column. Arrow's CSV writer is not used, because it would write 2.0 as 2."""
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if (kind := values.dtype.kind) not in "biuf":
        return _joined('"', pc.replace_substring(values.tolist(), '"', '""'), '"', "")
    dtype = "f4" if values.dtype.char == "f" else f"{kind.replace('b', 'u')}8"
    cells = pa.array(values.astype(dtype)).cast(pa.string())
    is_whole = pc.and_(kind == "f", pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")))
    return pc.replace_with_mask(cells, is_whole, _joined(cells.filter(is_whole), ".0", ""))


def _escape_formulas(values: np.ndarray, what: str, notes: list[str]) -> np.ndarray:
    """Puts an apostrophe in front of text that a spreadsheet would run as a formula."""
    text = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    text = text.astype(np.dtypes.StringDType())
    formulas = np.any([np.strings.startswith(text, start) for start in _FORMULA_STARTS], axis=0)
    if not formulas.any():
        return text
    notes.append(f"{what} starts like a spreadsheet formula, so it gets an apostrophe in front")
    return np.where(formulas, np.strings.add("'", text), text)
