"""Tells what a single line or cell of text is."""

import csv
import re

# As a delimiter, this stands for any run of spaces and tabs.
SPACES = " "
NUMBER = r"[-+]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)"
_NUMBER = re.compile(NUMBER, re.I | re.A)
# A spreadsheet's #N/A or #DIV/0! in the first column is a bad value, not a comment.
_COMMENT = re.compile(r"""\s*(//|#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]\s*-?\d))""")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"\x1a\xa0')


def split_line(line: str, delimiter: str, strict: bool = False) -> list[str]:
    """Returns the cells of a line. With `strict`, a stray quotation mark raises `csv.Error`."""
    line = (line.replace("\t", " ") if delimiter == SPACES else line).strip(" \n")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=strict))
    return [cell.strip() for cell in cells]


def without_remark(line: str) -> str:
    """Removes a comment from the end of a line such as `1 2 3 # checked`."""
    return line if '"' in line else line.partition(" # ")[0].partition("\t# ")[0]
