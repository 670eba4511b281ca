"""Reads delimited text into a scan."""

import csv
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, SKIPPED, scan_from_columns
from pointcarlo.io.formats.text.dialect import (
    Dialect,
    NoRowsError,
    find_dialect,
    has_decimal_commas,
)
from pointcarlo.io.formats.text.lines import is_blank, is_comment
from pointcarlo.io.formats.text.table import parse_block
from pointcarlo.io.formats.text.values import column_values
from pointcarlo.io.limits import MAX_TEXT_LINE, check_size, line_too_long
from pointcarlo.io.scan import Scan

_BLOCK_CHARACTERS = 1 << 20
_SAMPLE_LINES = 200
_FEW_ROWS = 1_000_000


def read(path: Path, columns: list[str] | None, keep_cells: bool = False) -> Scan:
    """With `keep_cells`, the scan also remembers how the file spells the numbers in its fields."""
    notes: list[str] = []
    try:
        dialect = find_dialect(_sample(path), columns, path.suffix.lower() == ".pts", notes)
        table, line_numbers = _read_cells(path, dialect)
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8 text; if it is text, save it as UTF-8") from None
    decimal_comma = dialect.decimal_comma
    if decimal_comma is None:
        decimal_comma = has_decimal_commas(_marked_cells(table, line_numbers), dialect.delimiter)

    # Each column's cells are freed once it is converted.
    named, numerals, waiting = {}, {}, table.columns[::-1]
    del table
    for index, name in enumerate(dialect.names):
        cells = waiting.pop()
        if len(cells) > _FEW_ROWS:
            pa.default_memory_pool().release_unused()
        if name == SKIPPED:
            continue
        values = column_values(name, cells, line_numbers, bool(decimal_comma))
        is_number = values.dtype.kind in "iuf"
        if name != f"column_{index + 1}" or not (is_number and np.isnan(values).all()):
            named[name] = values
        if keep_cells and is_number and name not in AXES:
            numerals[name] = pc.replace_substring(cells, ",", ".")
    scan = scan_from_columns(named)
    scan.notes, scan._numerals = notes, numerals
    if dialect.header:
        scan._spellings = {n: c for n, c in zip(dialect.names, dialect.header, strict=True) if c}
    return scan


def is_other_text(path: Path) -> bool:
    """Returns whether the file is valid text without points, such as a README."""
    try:
        find_dialect(_sample(path), None, False, [])
    except (FormatError, ValueError, OSError, csv.Error) as error:
        return isinstance(error, NoRowsError)
    return False


def _blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Yields blocks of whole lines, each with the number of its first line."""
    number = 1
    with path.open(encoding="utf-8-sig") as file:
        while block := file.read(_BLOCK_CHARACTERS):
            block += file.readline(MAX_TEXT_LINE)
            if '"' in block and block.count('"') % 2:  # It may end inside a cell of several lines.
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
    """Refuses a line that is too long. Each step skips as many whole lines as the limit allows."""
    start = 0
    while start + MAX_TEXT_LINE <= len(block):
        if (end := block.rfind("\n", start, start + MAX_TEXT_LINE)) < 0:
            raise line_too_long(first_number + block.count("\n", 0, start))
        start = end + 1


def _sample(path: Path) -> list[tuple[int, str]]:
    """Returns the first lines that are not blank, with their numbers."""
    sample, wanted = [], _SAMPLE_LINES
    for first_number, block in _blocks(path):
        for number, line in enumerate(block.split("\n"), first_number):
            if wanted and not is_blank(line):
                sample.append((number, line))
                wanted -= not is_comment(line)
        if sample:
            return sample
    raise FormatError("it holds only blank lines")


def _read_cells(path: Path, dialect: Dialect) -> tuple[pa.Table, np.ndarray]:
    """Returns the cells of each point, and the number of the line on which it starts."""
    tables, line_numbers, counts, total = [], [], list[int](), 0
    for number, block in _blocks(path):
        skipped = max(dialect.first_line - number, 0)
        body = "".join(block.split("\n", skipped)[skipped:]).removesuffix("\n") + "\n"
        table = parse_block(body, number + skipped, dialect, counts)
        lines = np.ones(len(table), np.int64)
        if '"' in body and body.count("\n") > len(table):
            lines += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        table = pa.table(
            list(map(pc.utf8_trim_whitespace, table.columns)), names=table.column_names
        )
        is_point = ~(
            _rows_like(table, [""] * table.num_columns) | _rows_like(table, dialect.header)
        )
        tables.append(table if is_point.all() else table.filter(is_point))
        line_numbers.append((number + skipped + lines.cumsum() - lines)[is_point])
        check_size(total := total + len(tables[-1]))
    if (
        dialect.claimed_count is not None
        and (claim := dialect.claimed_count + sum(counts)) != total
    ):
        raise FormatError(
            f"its count line says {claim:,} points but it holds {total:,}; it is truncated, or "
            "that line is not a count"
        )
    return pa.concat_tables(tables), np.concatenate(line_numbers)


def _rows_like(table: pa.Table, cells: list[str] | None) -> np.ndarray:
    """Returns a mask of the rows that have exactly these cells."""
    if cells is None or pc.index(table[0], cells[0]).as_py() < 0:
        return np.zeros(len(table), bool)
    return reduce(pc.and_, map(pc.equal, table.columns, cells)).to_numpy()


def _marked_cells(table: pa.Table, line_numbers: np.ndarray) -> Iterator[tuple[int, list[str]]]:
    """Yields each column's first cells that have a point or a comma, with their line numbers."""
    for cells in table.columns:
        is_marked = pc.match_substring_regex(cells, "[.,]").to_numpy()
        for row in np.flatnonzero(is_marked)[:_SAMPLE_LINES].tolist():
            yield line_numbers[row], [cells[row].as_py()]
