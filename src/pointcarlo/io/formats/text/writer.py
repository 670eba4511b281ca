"""A scan into delimited text, with as many digits as each value needs."""

import csv
from pathlib import Path

import numpy as np

from pointcarlo.io._fields import AXES, colour_levels, flat_columns
from pointcarlo.io._scan import Scan

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_PER_BLOCK = 50_000


def write(path: Path, scan: Scan, suffix: str) -> list[str]:
    notes = [
        f"text cannot hold the {part}, so that is left out"
        for part, value in (("CRS", scan.crs), ("mesh's faces", scan.faces))
        if value is not None
    ]
    levels = colour_levels(scan.fields)
    if all(values.max(initial=0) <= 1 for values in levels.values()):
        levels = {}  # they would be read back as fractions
    columns = dict(zip(AXES, scan.points.T, strict=True))
    for name, values in flat_columns(scan.fields | levels, notes).items():
        is_text = values.dtype.kind not in "biuf"
        columns[name] = _inert(values, f"text in field {name!r}", notes) if is_text else values

    with path.open("w", encoding="utf-8", newline="") as file:
        # Runs of spaces count as one, so an empty text cell needs its quotes.
        writer = csv.writer(
            file,
            delimiter=_DELIMITERS.get(suffix, " "),
            lineterminator="\n",
            quoting=csv.QUOTE_NONNUMERIC,
        )
        names = _inert(np.array(list(columns)), "a field name", notes).tolist()
        if all(name.isidentifier() for name in names):
            if scan.fields or suffix != ".xyz" or not len(scan):
                file.write(writer.dialect.delimiter.join(names) + "\n")
        else:
            writer.writerow(names)
        for start in range(0, len(scan), _ROWS_PER_BLOCK):
            block = [_plain(values[start : start + _ROWS_PER_BLOCK]) for values in columns.values()]
            writer.writerows(zip(*block, strict=True))
    return notes


def _plain(values: np.ndarray) -> list:
    if values.dtype == np.float32:  # 0.1, not 0.10000000149011612
        return values.astype(str).astype(np.float64).tolist()
    return (values.astype(np.uint8) if values.dtype == np.bool_ else values).tolist()


def _inert(values: np.ndarray, what: str, notes: list[str]) -> np.ndarray:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    text = text.astype(np.dtypes.StringDType())
    formulas = np.any([np.strings.startswith(text, start) for start in _FORMULA_STARTS], axis=0)
    if not formulas.any():
        return text
    notes.append(f"{what} starts like a spreadsheet formula, so it gets an apostrophe in front")
    return np.where(formulas, np.strings.add("'", text), text)
