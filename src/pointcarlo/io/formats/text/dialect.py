"""Finds the delimiter, the decimal mark and the header of a text file from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import (
    AXES,
    COLOURS,
    SKIPPED,
    check_axes,
    column_names,
    common_name,
    common_names,
)
from pointcarlo.io.formats.text.lines import (
    SPACES,
    is_comment,
    is_number,
    split_line,
    without_remark,
)
from pointcarlo.io.limits import check_size

Row = tuple[int, list[str]]

_DELIMITERS = (";", "\t", "|", ",", SPACES)
_PTS_COLUMNS = {4: (*AXES, "intensity"), 6: (*AXES, *COLOURS), 7: (*AXES, "intensity", *COLOURS)}
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_BRACKETED = re.compile(r"\(\w+\)|\[\w+\]")
_PUNCTUATION = (".", ":", "=", "!")
_ADVICE = "name the columns with --columns, such as x,y,z,intensity"


class NoRowsError(FormatError):
    """Text that has neither points nor a header for them."""


@dataclass(frozen=True)
class Dialect:
    """How a file writes its table. `first_line` is the first line after any title and header."""

    delimiter: str
    decimal_comma: bool | None
    """It is None if the first lines have only whole numbers."""
    names: list[str]
    header: list[str] | None
    first_line: int
    claimed_count: int | None


def find_dialect(
    sample: list[tuple[int, str]], columns: list[str] | None, is_pts: bool, notes: list[str]
) -> Dialect:
    """`sample` holds the first lines that are not blank, with their numbers."""
    delimiter = _delimiter([line for _, line in sample])
    comments = {number for number, line in sample if is_comment(line)}
    bare = ((n, line.lstrip("#/ ") if n in comments else line) for n, line in sample)
    rows = [(number, split_line(without_remark(line), delimiter)) for number, line in bare]
    data = _whole_rows([row for row in rows if row[0] not in comments])
    above = [row for row in rows if not data or row[0] < data[0][0]]
    width = Counter(len(cells) for _, cells in data).most_common(1)[0][0] if data else 0
    header = _header(above, comments, width)
    if header is None and columns is None:
        _refuse_commented_header([row for row in above if row[0] in comments], width)
    above = [row for row in above if row[0] not in comments and row is not header]
    if not data and header is None:
        if above and set(AXES) & set(names := [common_name(cell) for cell in above[0][1]]):
            check_axes(names)
        raise NoRowsError(f"no row of three numbers was found in its first {rows[-1][0]} lines")
    check_size(0, max(width, len(header[1]) if header else 0))

    first_line = 1 + max(header[0] if header else 0, above[-1][0] if above else 0)
    count = None
    for number, cells in above:
        filled = [cell for cell in cells if cell]
        below_header = header is not None and number > header[0]
        if len(filled) == 1 and filled[0].isdecimal() and count is None:
            count = int(filled[0])
        elif _is_broken_row(cells, width, below_header) and (header is None or below_header):
            first_line = number  # Parsing starts here, and reports the fault.
            break
        elif below_header:
            notes.append(f"line {number} holds no numbers and is skipped")
        elif header is None and columns is None and number == above[-1][0] and len(filled) == width:
            raise _unknown_header(number, filled)

    decimal_comma = has_decimal_commas(data, delimiter)
    if header is None:
        typical = [row for row in data if len(row[1]) == width]
        names = _unnamed_columns(typical, delimiter, columns, is_pts, notes)
    else:
        names = [cell or f"column_{index + 1}" for index, cell in enumerate(header[1])]
        if columns is not None:
            notes.append(f"line {header[0]} names its columns, so --columns is not used")
    kept = common_names(name for name in names if name != SKIPPED)
    check_axes(kept)
    renamed = iter(kept)
    names = [name if name == SKIPPED else next(renamed) for name in names]
    return Dialect(delimiter, decimal_comma, names, header and header[1], first_line, count)


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def _names_axes(cells: list[str]) -> bool:
    return set(AXES) <= {common_name(cell) for cell in cells}


def _whole_rows(rows: list[Row]) -> list[Row]:
    """Returns the rows with three numbers, except a title such as `Flown 2024 01 05`."""
    whole = [row for row in rows if _numbers(row[1]) >= 3]
    if whole and all(map(is_number, whole[0][1])):
        return whole
    header_line = next((number for number, cells in rows[:10] if _names_axes(cells)), 0)
    return [row for row in whole if row[0] > header_line]


def _delimiter(lines: list[str]) -> str:
    """Returns the delimiter that yields the most numbers. A header breaks a tie."""
    values = [line for line in lines if not is_comment(line)][-20:]

    def score(delimiter: str) -> tuple[int, bool]:
        counts = [_numbers(split_line(without_remark(line), delimiter)) for line in values]
        header = any(_names_axes(split_line(line, delimiter)) for line in lines[:20])
        return sum(count for count in counts if count >= 3), header

    present = [d for d in _DELIMITERS if d == SPACES or any(d in line for line in lines)]
    if len(present) == 1:
        return SPACES
    scores = {delimiter: score(delimiter) for delimiter in present}
    # Spaces also find the numbers inside a text cell such as "pole 4", so a named header wins.
    fitting = [d for d in present if all(scores[d])]
    return fitting[0] if fitting else max(present, key=scores.__getitem__)


def _header(above: list[Row], comments: set[int], width: int) -> Row | None:
    for row in reversed(above):
        number, cells = row
        if not _names_axes(cells):
            continue
        if len(cells) > width:  # Spaces split the unit off "X (m)".
            cells[:] = [cell for cell in cells if not _BRACKETED.fullmatch(cell)]
        if number not in comments or len(cells) == width or not width:
            return row
        if tuple(name for name in map(common_name, cells) if name in AXES) != AXES:
            raise FormatError(f"line {number} gives an order of columns that does not fit its rows")
    return None


def _refuse_commented_header(comments: list[Row], width: int) -> None:
    """Refuses the last comment with words if it has one for each column and is not a sentence."""
    for number, cells in reversed(comments):
        words = [cell for cell in cells if cell and not _BRACKETED.fullmatch(cell)]
        if re.search(r"[^\W\d]", "".join(words)):
            is_prose = _numbers(words) or any(word.endswith(_PUNCTUATION) for word in words)
            if len(words) == width and not is_prose:
                raise _unknown_header(number, words)
            return


def _unknown_header(number: int, names: list[str]) -> FormatError:
    return FormatError(
        f"line {number} looks like a header but does not name x, y and z "
        f"({' '.join(names)[:80]}); {_ADVICE}"
    )


def _is_broken_row(cells: list[str], width: int, below_header: bool) -> bool:
    """Returns whether a line above the first whole row is a faulty point and not a title."""
    numbers = _numbers(cells)
    if below_header:
        return numbers > 0
    only_numbers = numbers == sum(map(bool, cells))
    return only_numbers or (numbers >= 2 and (len(cells) == width or is_number(cells[0])))


def has_decimal_commas(data: Iterable[Row], delimiter: str) -> bool | None:
    """Returns None if no number has a decimal mark, and refuses marks that are ambiguous."""
    marked = ((n, cell) for n, cells in data for cell in cells if "," in cell or "." in cell)
    numbers = [(number, cell) for number, cell in marked if is_number(cell)]
    commas = [(number, cell) for number, cell in numbers if "," in cell]
    point = next(((number, cell) for number, cell in numbers if "." in cell), None)
    if commas and point:
        raise FormatError(
            f"it mixes decimal marks: {commas[0][1]!r} on line {commas[0][0]} and {point[1]!r} on "
            f"line {point[0]}; save it with one mark and no thousands separators"
        )
    if commas and delimiter != ";" and all(_COULD_BE_THOUSANDS.fullmatch(c) for _, c in commas):
        raise FormatError(
            f"the comma in {commas[0][1]!r} on line {commas[0][0]} could mark decimals or "
            "thousands; save it with decimal points, or with semicolons between the columns"
        )
    return bool(commas) if numbers else None


def _unnamed_columns(
    data: list[Row], delimiter: str, columns: list[str] | None, is_pts: bool, notes: list[str]
) -> list[str]:
    table = [list(column) for column in zip(*(cells for _, cells in data), strict=True)]
    names = [f"column_{index + 1}" for index in range(len(table))]
    if delimiter == "," and data[0][1] == [str(index) for index in range(len(table))]:
        raise FormatError(
            f"line {data[0][0]} could be a point or column numbers; add a header x,y,z"
        )
    if columns is not None and len(columns) == len(table):
        return columns
    places = [index for index, cells in enumerate(table) if any(cells)]
    if columns is None:
        places = [index for index in places if 2 * _numbers(table[index]) >= len(data)]
        _refuse_unclear_order([table[index] for index in places], delimiter)
    usual = _PTS_COLUMNS.get(len(places), AXES) if is_pts else AXES
    given = column_names(len(places), columns, notes, usual)
    for index, name in zip(places, given if columns else usual, strict=False):
        names[index] = name
    return names


def _refuse_unclear_order(table: list[list[str]], delimiter: str) -> None:
    whole = [all(cell.lstrip("+-").isdecimal() for cell in filter(is_number, c)) for c in table]
    if delimiter == "," and len(table) >= 6 and all(whole[:6]):
        raise FormatError(
            f"its commas could mark decimals or separate whole numbers; if the latter, {_ADVICE}"
        )
    if len(table) > 3 and whole[0]:
        first = [int(cell) for cell in table[0] if is_number(cell)]
        counts_up = len(first) > 1 and all(a < b for a, b in pairwise(first))
        if counts_up or not any(whole[1:4]):
            raise FormatError(f"its first column could be a point number or x; {_ADVICE}")
