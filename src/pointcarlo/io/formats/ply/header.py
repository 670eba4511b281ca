"""Parses the elements and properties that a PLY header declares."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.limits import check_size

TYPES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
_SIZED_TYPES = (*TYPES.values(), "int64", "uint64", "float16")
_BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {
    "ascii": "=",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}


@dataclass(frozen=True)
class Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # Only a list has one.


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    is_text: bool
    elements: list[Element]
    crs: str | None


def parse_header(lines: list[list[str]]) -> Header:
    """Parses a header. `lines` holds the words of each line between `ply` and `end_header`."""
    encoding = next((words[1] for words in lines if words[0] == "format" and words[1:]), "")
    if encoding not in _BYTE_ORDERS:
        raise FormatError(f"its header gives the unknown format {encoding[:40]!r}")

    def dtype(name: str) -> np.dtype:
        if TYPES.get(name, name) not in _SIZED_TYPES:
            raise FormatError(f"its header gives the unknown type {name[:40]!r}")
        return np.dtype(TYPES.get(name, name)).newbyteorder(_BYTE_ORDERS[encoding])

    elements: list[Element] = []
    crs = None
    for words in lines:
        match words:
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name, int(count)))
            case ["property", "list", length, kind, name] if elements:
                elements[-1].properties.append(Property(name, dtype(kind), dtype(length)))
            case ["property", kind, *name] if elements and name:
                elements[-1].properties.append(Property(" ".join(name), dtype(kind)))
            case ["comment", "crs", *text]:
                crs = " ".join(text)
            case ["comment" | "obj_info" | "format", *_]:
                pass
            case _:
                raise FormatError(
                    f"its header has a line that is not PLY: {' '.join(words)[:60]!r}"
                )
    for element in elements:
        check_size(0, len(element.properties))
    return Header(encoding == "ascii", elements, crs)
