"""Lines into cells, and what a cell or a line is."""

import csv
import re
from collections.abc import Callable, Iterator

from pointcarlo.io.errors import FormatError

SPACES = " "
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I | re.A)
# A spreadsheet's #N/A or #DIV/0! in the first column is a bad value, not a comment.
_COMMENT = re.compile(r"""\s*(//|#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]\s*-?\d))""")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"\x1a\xa0')


def split_rows(
    block: str, delimiter: str, first_number: int, content: Callable[[str, int], str]
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, with the number of the line where it starts.

    `content` gives the part of such a line that counts. Further lines of a quoted cell all count.
    """
    row_start = first_number

    def lines() -> Iterator[str]:
        for number, line in enumerate(block.split("\n"), first_number):
            if number == row_start:
                line = content(line, number)
                line = line.replace("\t", " ") if delimiter == SPACES else line
                line = line if line.count('"') % 2 else line.rstrip(" ")
            yield line + "\n"

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield row_start, [cell.strip() for cell in cells]
            row_start = first_number + reader.line_num
    except csv.Error:
        raise FormatError(f"line {row_start} has a quotation mark that is not closed") from None


def split_line(line: str, delimiter: str) -> list[str]:
    """A lenient split of a single line, for judging what it is."""
    if delimiter == SPACES:
        line = line.replace("\t", " ")
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def without_remark(line: str) -> str:
    """`1 2 3 # checked` without its ending."""
    return line if '"' in line else line.partition(" # ")[0].partition("\t# ")[0]
