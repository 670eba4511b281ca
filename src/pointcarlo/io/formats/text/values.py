"""A block of lines into one array for each column."""

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, COLOURS, NORMALS, SKIPPED
from pointcarlo.io.formats.text.cells import (
    SPACES,
    is_blank,
    is_comment,
    is_number,
    split_line,
    split_rows,
    without_remark,
)
from pointcarlo.io.formats.text.layout import Layout, has_decimal_commas

_ALWAYS_NUMBERS = (*AXES, *NORMALS, *COLOURS, "intensity")
_MISSING = frozenset(["", "na", "n/a", "#n/a", "null", "none", "-"])
# Swapping the marks makes a stray decimal point fail as a stray comma otherwise does.
_SWAP_MARKS = str.maketrans(",.", ".,")
_LARGEST_EXACT_INTEGER = 2.0**53


class TextColumnsFound(Exception):
    """These columns must be read as text, from the first row on."""

    def __init__(self, indices: set[int]) -> None:
        self.indices = indices


class BlockParser:
    def __init__(self, layout: Layout, text_columns: set[int]) -> None:
        self.layout = layout
        self.text_columns = text_columns
        self.decimal_comma = layout.decimal_comma
        self.row_count = 0
        self.claimed_count = layout.claimed_count

    def parse(self, block: str, first_number: int) -> list[np.ndarray]:
        columns = self._plain_numbers(block) or self._cell_by_cell(block, first_number)
        if long := {i for i, values in enumerate(columns) if self._loses_digits(i, values)}:
            raise TextColumnsFound(long)
        return columns

    def _loses_digits(self, index: int, values: np.ndarray) -> bool:
        if values.dtype.kind != "f" or self.layout.names[index] in _ALWAYS_NUMBERS:
            return False
        sizes = np.abs(values)
        return bool(((sizes >= _LARGEST_EXACT_INTEGER) & (sizes <= 2.0**64)).any())

    def _plain_numbers(self, block: str) -> list[np.ndarray] | None:
        """The fast way, for a block that holds whole rows of numbers and nothing else."""
        layout = self.layout
        if self.text_columns or block.isspace() or (self.decimal_comma and layout.delimiter == ","):
            return None
        lines = (block.translate(_SWAP_MARKS) if self.decimal_comma else block).split("\n")
        delimiter = None if layout.delimiter == SPACES else layout.delimiter
        try:
            table = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        if table.shape[1] != len(layout.names):
            return None
        if self.decimal_comma is None and "." in block:
            self.decimal_comma = False
        self.row_count += len(table)
        return [column.copy() for column in table.T]

    def _cell_by_cell(self, block: str, first_number: int) -> list[np.ndarray]:
        numbers, rows = [], []
        for number, cells in split_rows(block, self.layout.delimiter, first_number, self._content):
            if self._is_point(cells, number):
                numbers.append(number)
                rows.append(cells)
                self.row_count += 1
        if self.decimal_comma is None:
            numbered = zip(numbers, rows, strict=True)
            self.decimal_comma = has_decimal_commas(numbered, self.layout.delimiter)
        width = len(self.layout.names)
        columns = [self._column(i, [cells[i] for cells in rows], numbers) for i in range(width)]
        if found := {index for index, values in enumerate(columns) if values is None}:
            raise TextColumnsFound(found)
        return [values for values in columns if values is not None]

    def _content(self, line: str, number: int) -> str:
        if "#" not in line and "//" not in line:
            return "" if is_blank(line) else line
        names, delimiter = self.layout.names, self.layout.delimiter
        if not is_comment(line):
            # In "1,2,3,pole # 4" the ending belongs to a cell of text.
            cells = split_line(without_remark(line), delimiter)
            is_remark = len(cells) == len(names) and (delimiter == SPACES or is_number(cells[-1]))
            return without_remark(line) if is_remark else line
        cells = split_line(line, delimiter)
        axes = [cell for name, cell in zip(names, cells, strict=False) if name in AXES]
        if len(cells) == len(names) and all(map(is_number, axes)):
            raise FormatError(f"line {number} could be a point or a comment; quote its first cell")
        return ""

    def _is_point(self, cells: list[str], number: int) -> bool:
        """Also pads or trims empty cells at the end, and tallies the count lines of PTS."""
        names = self.layout.names
        if not cells or cells == self.layout.header:
            return False
        if len(cells) == len(names):
            return True
        if len(cells) == 1 and cells[0].isdecimal() and self.claimed_count == self.row_count:
            self.claimed_count += int(cells[0])
            return False
        header = self.layout.header
        if header and len(cells) < len(names) and not any(header[len(cells) :]):
            cells += [""] * (len(names) - len(cells))
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise FormatError(
                f"line {number} has {len(cells)} values where {len(names)} are expected"
            )
        return True

    def _column(self, index: int, cells: list[str], numbers: list[int]) -> np.ndarray | None:
        """None for a column that turns out to hold text."""
        name = self.layout.names[index]
        if name == SKIPPED:
            return np.zeros(len(cells))
        if index in self.text_columns:
            return np.array(cells, dtype=np.dtypes.StringDType())
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            spelling = cell.translate(_SWAP_MARKS) if self.decimal_comma else cell
            try:
                values[row] = float(spelling.replace("_", "?").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                if name not in AXES and cell.lower() in _MISSING:
                    values[row] = np.nan
                elif name in _ALWAYS_NUMBERS or is_number(cell):
                    raise FormatError(_bad_cell(name, cell, numbers[row])) from None
                else:
                    return None
        return values


def _bad_cell(name: str, cell: str, number: int) -> str:
    if not cell:
        return f"line {number} has an empty {name} coordinate"
    if is_number(cell):
        return f"line {number} has {cell[:40]!r} for {name}, with another decimal mark than above"
    return f"line {number} has {cell[:40]!r} for {name}, which is not a plain number"
