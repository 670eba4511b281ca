"""Reads PLY into a scan."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointcarlo.io.crs import parse_crs
from pointcarlo.io.errors import FormatError
from pointcarlo.io.fields import AXES, check_axes, common_name, common_names, scan_from_columns
from pointcarlo.io.formats.ply.header import Element, parse_header
from pointcarlo.io.formats.polygons import counted_polygons, triangles
from pointcarlo.io.formats.rows import Line, content_lines, header_lines, read_rows, typed_columns
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan

_CORNER_LISTS = ("vertex_indices", "vertex_index")
_PLURALS = {"vertex": "points", "face": "faces"}


def read(path: Path) -> Scan:
    size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(6).lower().removeprefix(b"\xef\xbb\xbf")[:3] != b"ply":
            raise FormatError("it is not PLY: it does not start with 'ply'")
        file.seek(0)
        lines = content_lines(file)
        header = parse_header(header_lines(file, lines, "end_header")[1:-1])
        vertex = _vertex_element(header.elements)
        check_axes(common_names(p.name for p in vertex.properties))

        data = {}
        for element in header.elements:
            smallest = sum(
                2 if header.is_text else (p.length_dtype or p.dtype).itemsize
                for p in element.properties
            )
            if smallest:
                room = (size - file.tell() + header.is_text) // smallest
                check_claim(element.count, room, _PLURALS.get(element.name, "rows"))
                check_size(element.count)
                data[element.name] = (
                    _text_element(lines, element, element is vertex)
                    if header.is_text
                    else _binary_element(file, element, size)
                )
        if next(lines, None) if header.is_text else file.read(64).strip():
            raise FormatError(f"it holds more than its header declares ({vertex.count:,} points)")

    columns = {name: v for name, v in data[vertex.name].items() if isinstance(v, np.ndarray)}
    scan = scan_from_columns(columns)
    faces = data.get("face", {})
    scan.faces = triangles(next((faces[n] for n in _CORNER_LISTS if n in faces), []), len(scan))
    scan.crs = parse_crs(header.crs, scan.notes)
    if lists := [p.name for p in vertex.properties if p.name not in columns]:
        scan.notes.append(f"lists of varying length are left out: {', '.join(lists)}")
    if others := _unread_parts(header.elements, vertex):
        scan.notes.append(f"these parts are not read, so a copy lacks them: {', '.join(others)}")
    return scan


def _unread_parts(elements: list[Element], vertex: Element) -> list[str]:
    parts = []
    for element in elements:
        if element.count and element.name == "face":
            parts += [f"face {p.name}" for p in element.properties if p.name not in _CORNER_LISTS]
        elif element.count and element is not vertex:
            parts.append(element.name)
    return parts


def _vertex_element(elements: list[Element]) -> Element:
    """Returns `vertex` or, if that is missing or empty, the only element with x, y and z."""
    named = next((element for element in elements if element.name == "vertex"), None)
    others = [e for e in elements if set(AXES) <= {common_name(p.name) for p in e.properties}]
    filled = [element for element in others if element.count]
    if named and (named.count or not filled):
        return named
    if len(filled) > 1:
        raise FormatError(
            f"both {filled[0].name!r} and {filled[1].name!r} could be its points; name one 'vertex'"
        )
    if not others:
        raise FormatError("its header declares no vertices")
    return (filled or others)[0]


def _text_element(lines: Iterator[Line], element: Element, is_vertex: bool) -> dict:
    names = [p.name for p in element.properties]
    lists = [index for index, p in enumerate(element.properties) if p.length_dtype]
    if is_vertex:
        if lists:
            raise FormatError(
                f"the vertex property {names[lists[0]]!r} is a list, which can be read only from "
                "binary PLY"
            )
        dtype = np.dtype([(p.name, p.dtype) for p in element.properties])
        return typed_columns(read_rows(lines, len(names), element.count), dtype)
    if element.name == "face" and lists:
        if names[lists[0]] not in _CORNER_LISTS:
            raise FormatError(
                f"its faces start with the list {names[lists[0]]!r}, not their vertices"
            )
        return {names[lists[0]]: counted_polygons(lines, element.count, skip=lists[0])}
    check_claim(element.count, sum(1 for _ in islice(lines, element.count)), "rows")
    return {}


def _binary_element(file: BinaryIO, element: Element, size: int) -> dict:
    """Returns an array for each property, or a list of lists if its rows differ in length."""
    start = file.tell()
    first = _binary_row(file, element, size) if element.count else None
    file.seek(start)
    layout: list[tuple] = []
    lengths = {}
    for index, p in enumerate(element.properties):
        if p.length_dtype is None:
            layout.append((p.name, p.dtype))
        else:
            length = lengths[f"length of {p.name}"] = len(first[index]) if first else 0
            layout += [(f"length of {p.name}", p.length_dtype), (p.name, p.dtype, (length,))]
    dtype = np.dtype(layout)
    if element.count * dtype.itemsize <= size - start:
        table = np.frombuffer(file.read(element.count * dtype.itemsize), dtype)
        if all((table[name] == length).all() for name, length in lengths.items()):
            return {p.name: table[p.name] for p in element.properties}

    file.seek(start)
    rows = [_binary_row(file, element, size) for _ in range(element.count)]
    return {
        p.name: list(column) if p.length_dtype else np.array(column, p.dtype)[:, 0]
        for p, column in zip(element.properties, zip(*rows, strict=True), strict=True)
    }


def _binary_row(file: BinaryIO, element: Element, size: int) -> list[list]:
    def take(dtype: np.dtype, count: int) -> list:
        if not 0 <= count * dtype.itemsize <= size - file.tell():
            raise FormatError(
                f"it ends among its {_PLURALS.get(element.name, 'rows')}; it is truncated"
            )
        return np.frombuffer(file.read(count * dtype.itemsize), dtype).tolist()

    return [
        take(p.dtype, take(p.length_dtype, 1)[0] if p.length_dtype else 1)
        for p in element.properties
    ]
