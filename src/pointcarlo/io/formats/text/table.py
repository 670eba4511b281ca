"""Parses lines of text into an Arrow table of strings.

Arrow wants every row to have all of its cells, and knows no comments or runs of spaces. So the
lines are tidied first. Each stays in its place, which keeps the line numbers.
"""

import csv
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES
from pointcarlo.io.formats.text.dialect import Dialect
from pointcarlo.io.formats.text.lines import (
    SPACES,
    is_blank,
    is_comment,
    is_number,
    split_line,
    without_remark,
)

_QUOTED = r'"(?>[^"]*(?:""[^"]*)*)"'
_COMMENT_START = r"[ \t]*(?:#|//)"


def parse_block(block: str, number: int, dialect: Dialect, counts: list[int]) -> pa.Table:
    """Parses whole lines, of which the first has this `number`.

    A line without a point gives a row of empty cells. PTS has a count before each of its scans,
    and those are added to `counts`.
    """
    if not any(mark in block for mark in '"#/'):
        # Without quotes and comments, Arrow finds any irregular row sooner than the pattern does.
        with suppress(pa.ArrowInvalid):
            return _read_csv(_without_padding(block.encode(), dialect.delimiter), dialect)
    parts = []
    for match in _row_pattern(block, dialect).finditer(block):
        if match["regular"]:
            parts.append(_without_padding(match[0].encode(), dialect.delimiter))
        else:
            cells = _irregular_cells(match[0], number, dialect, counts)
            quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells)
            parts.append(f"{dialect.delimiter.join(quoted)}\n".encode())
        number += match[0].count("\n")
    return _read_csv(b"".join(parts), dialect)


def _read_csv(data: bytes, dialect: Dialect) -> pa.Table:
    names = [str(index) for index in range(len(dialect.names))]
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, newlines_in_values=True, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _row_pattern(block: str, dialect: Dialect) -> re.Pattern[str]:
    """Matches a run of rows that each have all their cells and no comment, or one other row."""
    if dialect.delimiter == SPACES:
        marks, between, edge, cell = r" \t", r"[ \t]+", r"[ \t]*", r'[^ \t"\n]+'
        cell = f"(?>{_QUOTED}|{cell})" if '"' in block else cell
    else:
        marks = between = re.escape(dialect.delimiter)
        edge, cell = "", rf'[^{marks}"\n]*'
        cell = f"(?> *{_QUOTED} *|{cell})" if '"' in block else cell
    no_comment = f"(?!{_COMMENT_START})" + r"(?!.*[ \t]# )" * ("# " in block)
    row = no_comment + edge + between.join([cell] * len(dialect.names)) + edge
    other = rf"{_COMMENT_START}.*|(?>(?<![^\n{marks}]) *{_QUOTED}|.)*"
    return re.compile(rf"(?P<regular>(?>{row}\n|\n)+)|(?:{other})\n")


def _without_padding(rows: bytes, delimiter: str) -> bytes:
    """Shortens runs of spaces between cells, or removes the spaces before a quoted cell."""
    if delimiter != SPACES and b' "' not in rows:
        return rows
    # The line break in front gives the first row an edge like that of the others.
    data = np.frombuffer(b"\n" + rows, np.uint8).copy()
    is_space = (data == ord(" ")) | ((data == ord("\t")) & (delimiter == SPACES))
    if b'"' in rows:
        is_space &= ~np.logical_xor.accumulate(data == ord('"'))
    starts, ends = (np.flatnonzero(np.diff(is_space)) + 1).reshape(-1, 2).T
    if delimiter == SPACES:
        between_cells = starts[(data[starts - 1] != ord("\n")) & (data[ends] != ord("\n"))]
        data[between_cells], is_space[between_cells] = ord(" "), False
    else:
        is_space[is_space] = np.repeat(data[ends] == ord('"'), ends - starts)
    return data[~is_space][1:].tobytes()


def _irregular_cells(row: str, number: int, dialect: Dialect, counts: list[int]) -> list[str]:
    """Returns a cell for each column, or none if the row holds no point."""
    names, delimiter, header = dialect.names, dialect.delimiter, dialect.header
    if is_blank(row):
        return []
    if is_comment(row):
        cells = split_line(row, delimiter)
        axes = [cell for name, cell in zip(names, cells, strict=False) if name in AXES]
        if len(cells) == len(names) and all(map(is_number, axes)):
            raise FormatError(f"line {number} could be a point or a comment; quote its first cell")
        return []
    try:
        cells = split_line(without_remark(row), delimiter, strict=True)
    except csv.Error:
        raise FormatError(f"line {number} has a quotation mark that is not closed") from None
    if len(cells) == 1 and cells[0].isdecimal() and dialect.claimed_count is not None:
        counts.append(int(cells[0]))
        return []
    # In "1,2,3,pole # 4" the ending is no remark, but part of a cell of text.
    if len(cells) != len(names) or not (delimiter == SPACES or is_number(cells[-1])):
        cells = split_line(row, delimiter)
    may_be_short = header is not None and not any(header[len(cells) :])
    if (len(cells) < len(names) and not may_be_short) or any(cells[len(names) :]):
        raise FormatError(f"line {number} has {len(cells)} values where {len(names)} are expected")
    return (cells + [""] * len(names))[: len(names)]
