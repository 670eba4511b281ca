"""The rows of numbers in the text forms of PLY, PCD, OFF and OBJ."""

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


def content_lines(file: BinaryIO, first_number: int = 1) -> Iterator[Line]:
    """Each line with its number, without comments and blank lines. Never reads ahead."""
    for number, raw in enumerate(iter(partial(file.readline, MAX_TEXT_LINE), b""), first_number):
        if len(raw) == MAX_TEXT_LINE:
            raise line_too_long(number)
        if b"\r" in raw.strip() and raw.isascii() and b"\0" not in raw:
            raise FormatError(
                f"line {number} ends in a lone carriage return; save it with LF or CRLF"
            )
        if line := raw.partition(b"#")[0].decode(errors="replace").strip("\ufeff \t\r\n\x1a"):
            yield number, line


def header_lines(file: BinaryIO, lines: Iterator[Line], last_word: str) -> list[list[str]]:
    """The words of each line up to the one that starts with `last_word`."""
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
    """The next `count` lines, or all of them, as float64 [count, width]."""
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
    """Columns in their declared types. Coordinates keep every digit that the text gives."""
    columns = {}
    for name, values in zip(dtype.names or (), table.T, strict=True):
        declared = dtype[name]
        rounds = declared.kind == "f" and common_name(name) not in (
            *AXES,
            "rgb",
            "rgba",
            "gps_time",
        )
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
