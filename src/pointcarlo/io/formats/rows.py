"""Reads the lines and the rows of numbers in the text forms of PLY, PCD, OFF, OBJ and STL."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, common_name, fits
from pointcarlo.io.limits import MAX_HEADER_BYTES, MAX_TEXT_LINE, check_claim, line_too_long

Line = tuple[int, str]
_ROWS_PER_BLOCK = 50_000
_NEVER_ROUNDED = (*AXES, "rgb", "rgba", "gps_time")


def content_lines(file: BinaryIO) -> Iterator[Line]:
    """Yields each line with its number, without comments and blank lines.

    It never reads ahead, because binary data may follow. The first line shows how lines end.
    """
    first = file.readline(MAX_TEXT_LINE)
    file.seek(-len(first), 1)
    read_line = partial(file.readline, MAX_TEXT_LINE)
    if re.match(rb"[^\r\n]*\r+[^\r\n]", first):
        read_line = partial(_read_to_carriage_return, file)
    for number, raw in enumerate(iter(read_line, b""), 1):
        if len(raw) >= MAX_TEXT_LINE:
            raise line_too_long(number)
        if b"\r" in raw.strip() and raw.isascii() and b"\0" not in raw:
            raise FormatError(f"line {number} ends in a lone carriage return, unlike the first")
        if line := raw.partition(b"#")[0].decode(errors="replace").strip("\ufeff \t\r\n\x1a"):
            yield number, line


def _read_to_carriage_return(file: BinaryIO) -> bytes:
    line = b""
    while len(line) < MAX_TEXT_LINE and not line.endswith(b"\r") and (part := file.read(128)):
        end = part.find(b"\r") + 1 or len(part)
        file.seek(end - len(part), 1)
        line += part[:end]
    return line


def header_lines(file: BinaryIO, lines: Iterator[Line], last_word: str) -> list[list[str]]:
    """Returns the words of each line up to the one that starts with `last_word`."""
    header = []
    for _, line in lines:
        header.append(line.split() or [""])
        if header[-1][0].lower() == last_word.lower():
            return header
        if file.tell() > MAX_HEADER_BYTES:
            raise FormatError(
                f"its header has no {last_word} in the first {MAX_HEADER_BYTES:,} bytes"
            )
    raise FormatError(f"its header has no {last_word}; it is truncated or in another format")


def read_rows(lines: Iterable[Line], width: int, count: int | None = None) -> np.ndarray:
    """Parses the next `count` lines, or all of them, into float64 [count, width]."""
    wanted = islice(lines, count)
    blocks = [np.empty((0, width))]
    while block := list(islice(wanted, _ROWS_PER_BLOCK)):
        try:
            rows = np.loadtxt([line for _, line in block], comments=None, ndmin=2)
            blocks.append(rows.reshape(len(block), width))
        except ValueError:
            _refuse_first_bad_line(block, width)
            raise
    table = np.concatenate(blocks)
    check_claim(count or 0, len(table))
    return table


def typed_columns(table: np.ndarray, dtype: np.dtype) -> dict[str, np.ndarray]:
    """Gives columns their declared types, unless they are of a kind that must not be rounded."""
    columns = {}
    for name, values in zip(dtype.names or (), table.T, strict=True):
        declared = dtype[name]
        rounds = declared.kind == "f" and common_name(name) not in _NEVER_ROUNDED
        columns[name] = values.astype(declared) if rounds or fits(values, declared) else values
    return columns


def _refuse_first_bad_line(block: list[Line], width: int) -> None:
    for number, line in block:
        words = line.split()
        if len(words) != width:
            raise FormatError(f"line {number} has {len(words)} values where {width} are expected")
        for word in words:
            try:
                float(word)
            except ValueError:
                raise FormatError(f"line {number} has {word[:40]!r} in place of a number") from None
