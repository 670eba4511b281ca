"""Delimited text into a scan."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, COLOURS, NORMALS, SKIPPED, fits, scan_from_columns
from pointcarlo.io.formats.text.cells import is_blank, is_comment
from pointcarlo.io.formats.text.layout import Layout, NoRowsError, find_layout
from pointcarlo.io.formats.text.values import BlockParser, TextColumnsFound
from pointcarlo.io.limits import MAX_TEXT_LINE, check_size, line_too_long
from pointcarlo.io.scan import Scan

_BLOCK_CHARACTERS = 1 << 20
_SAMPLE_LINES = 200


def read(path: Path, columns: list[str] | None) -> Scan:
    notes: list[str] = []
    try:
        layout = find_layout(_sample(path), columns, path.suffix.lower() == ".pts", notes)
        text_columns: set[int] = set()
        while True:
            try:
                named = _read_columns(path, layout, text_columns)
                break
            except TextColumnsFound as found:
                text_columns |= found.indices
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8 text; if it is text, save it as UTF-8") from None
    scan = scan_from_columns(named)
    scan.notes = notes
    if layout.header:
        scan._spellings = {n: c for n, c in zip(layout.names, layout.header, strict=True) if c}
    return scan


def is_other_text(path: Path) -> bool:
    """Whether it is sound text without points, such as a README or a list of names."""
    try:
        find_layout(_sample(path), None, False, [])
    except (FormatError, ValueError, OSError, csv.Error) as error:
        return isinstance(error, NoRowsError)
    return False


def _blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first."""
    number = 1
    with path.open(encoding="utf-8-sig") as file:
        while block := file.read(_BLOCK_CHARACTERS):
            block += file.readline(MAX_TEXT_LINE)
            if '"' in block and block.count('"') % 2:  # it may end inside a cell of several lines
                rest: list[str] = []
                while len(rest) < _SAMPLE_LINES and (line := file.readline(MAX_TEXT_LINE)):
                    rest.append(line)
                    if line.count('"') % 2:
                        break
                block += "".join(rest)
            if "\0" in block:
                number += block.count("\n", 0, block.index("\0"))
                hint = "if it is text, save it as UTF-8" if number == 1 else "it is damaged"
                raise FormatError(f"line {number} holds a NUL byte, as binary data does; {hint}")
            _check_lengths(block, number)
            yield number, block
            number += block.count("\n")


def _check_lengths(block: str, first_number: int) -> None:
    """Leaps from the start of a line to that of the last one within the limit."""
    start = 0
    while start + MAX_TEXT_LINE <= len(block):
        if (end := block.rfind("\n", start, start + MAX_TEXT_LINE)) < 0:
            raise line_too_long(first_number + block.count("\n", 0, start))
        start = end + 1


def _sample(path: Path) -> list[tuple[int, str]]:
    """The lines of the first block that has any, up to a fixed number that are not comments."""
    sample, wanted = [], _SAMPLE_LINES
    for first_number, block in _blocks(path):
        for number, line in enumerate(block.split("\n"), first_number):
            if wanted and not is_blank(line):
                sample.append((number, line))
                wanted -= not is_comment(line)
        if sample:
            return sample
    raise FormatError("it holds only blank lines")


def _read_columns(path: Path, layout: Layout, text_columns: set[int]) -> dict[str, np.ndarray]:
    parser = BlockParser(layout, text_columns)
    parts: list[list[np.ndarray]] = [[] for _ in layout.names]
    for number, block in _blocks(path):
        skipped = max(layout.first_line - number, 0)
        body = "".join(block.split("\n", skipped)[skipped:]) or "\n"
        columns = parser.parse(body, number + skipped)
        for name, part, values in zip(layout.names, parts, columns, strict=True):
            part.append(values if name in (*AXES, *COLOURS, *NORMALS) else _narrowed(values))
        check_size(parser.row_count)
    if parser.claimed_count not in (None, parser.row_count):
        raise FormatError(
            f"its count line says {parser.claimed_count:,} points but it holds "
            f"{parser.row_count:,}; it is truncated, or that line is not a count"
        )

    named = {}
    for index, name in enumerate(layout.names):
        values = np.concatenate(parts[index])
        parts[index].clear()
        if name == SKIPPED:
            continue
        if index in text_columns:
            named[name] = _text_or_long_integers(values)
        elif name != f"column_{index + 1}" or not np.isnan(values).all():
            named[name] = values
    return named


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers as integers. Joined to a block with fractions, they become floats again."""
    return next((values.astype(t) for t in (np.int32, np.int64) if fits(values, t)), values)


def _text_or_long_integers(values: np.ndarray) -> np.ndarray:
    if not (np.strings.find(values, "_") >= 0).any():  # Python reads 1_2 as twelve
        for dtype in (np.int64, np.uint64, np.float64):
            with suppress(ValueError, OverflowError):
                return values.astype(dtype)
    return values
