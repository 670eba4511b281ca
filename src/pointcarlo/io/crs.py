"""Parses and compares coordinate systems, and joins their horizontal and vertical parts."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pointcarlo.io.units import measures_depth, unprojection

if TYPE_CHECKING:
    from pyproj import CRS

UNREADABLE = "its coordinate system cannot be understood, so it is read as having none"

_WKT_TOKEN = re.compile(r'"[^"]*"|\b(\w+)\s*[\[(]|[\])]')
_WKT_UNIT = re.compile(r'"([^"]*)"\s*,\s*(\d*\.?\d+(e[-+]?\d+)?)', re.I)
_WKT_DEPTH = re.compile(r',\s*down\s*[\])]|"direction"\s*,\s*-1', re.I)
_HORIZONTAL_NODES = ("PROJCS", "LOCAL_CS")
_VERTICAL_NODES = ("VERT_CS", "VERTCS")
_UNKNOWN_DATUM = re.compile(r"unknown|not.specified|unnamed", re.I)
# Two projections are the same if they take these x and y, in metres, to the same places.
_PROBES = np.array([[5e5, 7e5, 3e5, 1.5e6, 2e3, 2.6e6], [5e5, 6.6e6, 4e6, 5.2e6, 1e3, 1.2e6]])
_SAME_DEGREES = 1e-7  # This is about a centimetre.


class Unit(NamedTuple):
    name: str
    metres: float

    @property
    def wkt(self) -> str:
        return f'UNIT["{self.name}",{self.metres!r}]'


class CrsParts(NamedTuple):
    """The two parts of a CRS. A horizontal part with three axes includes the heights."""

    horizontal: CRS | None = None
    vertical: CRS | None = None

    @classmethod
    def of(cls, crs: CRS | None) -> CrsParts:
        if crs is not None and len(crs.sub_crs_list or ()) >= 2:
            return cls(*crs.sub_crs_list[:2])
        return cls(None, crs) if crs is not None and len(crs.axis_info) == 1 else cls(crs)

    def joined(self) -> CRS | None:
        from pyproj import CRS
        from pyproj.crs import CompoundCRS

        horizontal, vertical = self
        if horizontal is None or vertical is None or horizontal.is_geocentric:
            return horizontal or vertical
        flat = horizontal if len(horizontal.axis_info) == 2 else horizontal.to_2d()
        return CRS(CompoundCRS(f"{flat.name} + {vertical.name}", [flat, vertical]))


def parse_crs(text: str | None, notes: list[str]) -> CRS | None:
    """Parses WKT, PROJJSON or a code such as `EPSG:2154`, and adds notes for the user."""
    if text is None or not text.strip():
        return None
    crs = crs_from_text(text)
    notes += [UNREADABLE] if crs is None else assumptions(crs)
    return crs


def same_crs(first: CRS | None, second: CRS | None) -> bool:
    """Returns whether the same coordinates mean the same place in both systems.

    Names, the order of the axes and the dialect of WKT do not matter. Neither does a datum that
    only one of them states, such as that of the heights. None is the same only as None.
    """
    if first is None or second is None:
        return first is second
    return first.srs == second.srs or _same_definition(first.srs, second.srs)


@lru_cache(maxsize=1024)
def _same_definition(*definitions: str) -> bool:
    from pyproj import CRS

    first, second = map(CRS, definitions)
    if measures_depth(first) != measures_depth(second):
        return False
    for axis in (0, -1):
        if not _has_unit(first, axis, Unit("", second.axis_info[axis].unit_conversion_factor)):
            return False
    (map_a, heights_a), (map_b, heights_b) = (
        [part.source_crs if part and part.is_bound else part for part in CrsParts.of(crs)]
        for crs in (first, second)
    )
    if heights_a and heights_b and not _same_datum(heights_a, heights_b):
        return False
    if map_a is None or map_b is None or not (map_a.is_projected and map_b.is_projected):
        return map_a is map_b or bool(map_a and map_a.equals(map_b, ignore_axis_order=True))
    inverses = unprojection(map_a), unprojection(map_b)
    if not _same_datum(map_a, map_b) or None in inverses:
        return map_a == map_b
    probes = _PROBES / map_a.axis_info[0].unit_conversion_factor
    a, b = (inverse(*probes) for inverse in inverses if inverse)
    return bool(np.isfinite(a).any() and np.allclose(a, b, rtol=0, atol=_SAME_DEGREES))


def _same_datum(first: CRS, second: CRS) -> bool:
    """An unknown datum is taken to be the other one."""
    names = [crs.datum.name if crs.datum else "unknown" for crs in (first, second)]
    if any(map(_UNKNOWN_DATUM.search, names)) or first.datum == second.datum:
        return True
    return len({re.sub(r"^d_|ensemble$|[\W_]", "", name.lower()) for name in names}) == 1


def assumptions(crs: CRS) -> list[str]:
    """Returns notes on what is assumed about lengths in this CRS."""
    notes = []
    if len(crs.axis_info) == 1:
        notes.append(
            f"it states only the unit of its heights ({crs.axis_info[0].unit_name}), so x and y "
            "are assumed to have that unit too; if they do not, give --units"
        )
    if measures_depth(crs):
        notes.append("its coordinate system measures depth, so z is assumed to point down")
    return notes


def crs_from_text(text: str) -> CRS | None:
    """Parses a CRS, or returns None.

    PROJ silently drops a vertical system that is nested in the projected one or follows a stray
    bracket. So the units of WKT 1 are also read from the text, and they take precedence.
    """
    crs = _parsed(text.strip("\ufeff \t\r\n"))
    horizontal, vertical = parts = CrsParts.of(crs)
    nodes = list(_wkt_nodes(text))

    def find(keywords: tuple[str, ...]) -> tuple[str, Unit | None]:
        node = next((n.text for n in nodes if n.keyword in keywords), "")
        units = (n.text for n in nodes if n.keyword == "UNIT" and n.parent in keywords)
        return node, _wkt_unit(next(units, ""))

    node, unit = find(_HORIZONTAL_NODES)
    if horizontal is None:
        horizontal = _parsed(node or find(("GEOGCS",))[0] * ("PROJCS" not in text.upper()))
    if unit is not None:
        horizontal = in_unit(horizontal, unit) if horizontal else local_crs(unit)
    node, unit = find(_VERTICAL_NODES)
    if unit is not None and not (crs and len(crs.axis_info) != 2 and _has_unit(crs, -1, unit)):
        vertical = _parsed(node)
        if vertical is None or len(vertical.axis_info) != 1 or not _has_unit(vertical, 0, unit):
            vertical = height_crs(unit, down=bool(_WKT_DEPTH.search(node)))
    unchanged = horizontal is parts.horizontal and vertical is parts.vertical
    return crs if unchanged else CrsParts(horizontal, vertical).joined()


def local_crs(unit: Unit) -> CRS:
    """Returns a CRS for a map of which only the unit is known."""
    from pyproj import CRS

    return CRS(f'LOCAL_CS["custom projection",{unit.wkt},AXIS["X",EAST],AXIS["Y",NORTH]]')


def height_crs(unit: Unit, down: bool = False) -> CRS:
    """Returns a CRS for heights of which only the unit is known."""
    from pyproj import CRS

    name, direction = ("depth", "DOWN") if down else ("height", "UP")
    return CRS(f'VERT_CS["{name}",VERT_DATUM["unknown",2005],{unit.wkt},AXIS["Z",{direction}]]')


def in_unit(crs: CRS, unit: Unit) -> CRS:
    """Returns the same projected or vertical system, measured in another unit."""
    if _has_unit(crs, 0, unit) or crs.is_geographic:
        return crs
    definition = crs.to_json_dict()
    own = definition.get("source_crs", definition)
    for key in ("id", "ids"):
        own.pop(key, None)
    own["name"] += f" ({unit.name})"
    for axis in own["coordinate_system"]["axis"][:2]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.metres}
    return crs.from_json_dict(definition)


def las_wkt(crs: CRS) -> str:
    """Returns WKT 1, which LAS asks for, or WKT 2 if it is needed, as for a third axis."""
    from pyproj.exceptions import CRSError

    try:
        return crs.to_wkt("WKT1_GDAL") or crs.to_wkt()
    except CRSError:
        return crs.to_wkt()


def _has_unit(crs: CRS, axis: int, unit: Unit) -> bool:
    return math.isclose(crs.axis_info[axis].unit_conversion_factor, unit.metres, rel_tol=1e-7)


def _parsed(text: str) -> CRS | None:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        # PROJ would match any other text loosely against the names in its database.
        crs = CRS(text) if re.search(r"[\[:]|\+proj|^\w+\(", text) else None
    except (CRSError, ValueError):
        return None
    return crs if crs and crs.axis_info else None


def _wkt_unit(node: str) -> Unit | None:
    if not (match := _WKT_UNIT.search(node)) or not 0 < float(match[2]) < math.inf:
        return None
    name, metres = match[1], float(match[2])
    # Many programs name the foot but give it a length of 1.
    if metres == 1 and re.search(r"f(oo|ee)t|^(us.?)?ft", name, re.I):
        metres = 1200 / 3937 if re.search("us|survey", name, re.I) else 0.3048
    return Unit(name, metres)


class _Node(NamedTuple):
    keyword: str
    parent: str
    text: str


def _wkt_nodes(text: str) -> Iterator[_Node]:
    """Yields every `KEYWORD[...]` that is closed, even if the brackets around it are not."""
    opened = [("", 0)]
    for token in _WKT_TOKEN.finditer(text):
        if token[1]:
            opened.append((token[1].upper(), token.start()))
        elif token[0] in "])" and len(opened) > 1:
            keyword, start = opened.pop()
            if len(opened) < 16:
                yield _Node(keyword, opened[-1][0], text[start : token.end()])
