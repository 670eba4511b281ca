"""Reads the coordinate system of a LAS file from all the records that give a part of it."""

import math
from functools import lru_cache

import numpy as np
from pyproj import CRS
from pyproj.exceptions import CRSError

from pointcarlo.io.crs import UNREADABLE, CrsParts, Unit, assumptions, crs_from_text, height_crs
from pointcarlo.io.formats.las.geotiff import DIRECTORY, DOUBLES, TEXTS, crs_from_keys
from pointcarlo.io.formats.las.header import WKT_BIT
from pointcarlo.io.formats.las.source import LasSource
from pointcarlo.io.prj import read_prj

WKT = (b"LASF_Projection", 2112)
# In order of preference, these are the standard's WKT, PDAL's WKT 2 and PROJJSON, and libLAS's WKT.
TEXT_RECORDS = (WKT, (b"LASF_Projection", 4224), (b"PDAL", 4225), (b"liblas", 2112))
KEY_RECORDS = tuple((b"LASF_Projection", number) for number in (DIRECTORY, DOUBLES, TEXTS))


def read_crs(source: LasSource, notes: list[str]) -> CRS | None:
    """Returns the CRS in the file's records, or else that in a `.prj` beside it."""
    return crs_in_records(source, notes) or read_prj(source.path, notes)


def crs_in_records(source: LasSource, notes: list[str]) -> CRS | None:
    header = source.layout.header
    texts = tuple(text for key in TEXT_RECORDS for text in reversed(source.payloads(key)))
    keys = tuple((source.payloads(key) or [b""])[-1] for key in KEY_RECORDS)
    prefers_text = bool(header["global_encoding"] & WKT_BIT) or source.point_format.id >= 6
    could_be_degrees = bool((np.abs(header.bounds[:, :2]) <= 360).all())
    crs, found = _combine(texts, keys, prefers_text, could_be_degrees)
    notes += found
    return crs


def record_text(payload: bytes) -> str:
    return payload.partition(b"\0")[0].decode(errors="replace")


@lru_cache(maxsize=64)  # The files of a survey have the same records.
def _combine(
    texts: tuple[bytes, ...], keys: tuple[bytes, ...], prefers_text: bool, could_be_degrees: bool
) -> tuple[CRS | None, list[str]]:
    parsed = [crs_from_text(text) for text in map(record_text, texts) if text.strip("'\" \r\n")]
    is_given = bool(parsed)
    try:
        parsed.insert(len(parsed) if prefers_text else 0, crs_from_keys(*keys))
    except CRSError:
        is_given = True
    systems = [crs for crs in parsed if crs is not None]
    if not systems:
        return None, [UNREADABLE] * is_given
    if not could_be_degrees:
        systems.sort(key=lambda crs: crs.is_geographic)

    with_map = [crs for crs in systems if len(crs.axis_info) > 1]
    with_heights = [crs for crs in systems if len(crs.axis_info) != 2]
    notes = _disagreement(with_map, 0, "x and y") + _disagreement(with_heights, -1, "heights")
    agreeing = [crs for crs in with_map if _same_unit(crs, with_map[0], 0)]
    # A real projection says more than a unit alone.
    crs = min(agreeing, key=lambda crs: not crs.geodetic_crs, default=systems[0])
    if with_heights and not (len(crs.axis_info) != 2 and _same_unit(crs, with_heights[0], -1)):
        crs = CrsParts(CrsParts.of(crs).horizontal, _heights(with_heights[0])).joined() or crs
    return crs, notes + assumptions(crs)


def _heights(crs: CRS) -> CRS:
    axis = crs.axis_info[-1]
    return CrsParts.of(crs).vertical or height_crs(
        Unit(axis.unit_name, axis.unit_conversion_factor)
    )


def _same_unit(first: CRS, second: CRS, axis: int) -> bool:
    lengths = (crs.axis_info[axis].unit_conversion_factor for crs in (first, second))
    return math.isclose(*lengths, rel_tol=1e-5)  # The US and international feet count as one.


def _disagreement(systems: list[CRS], axis: int, what: str) -> list[str]:
    other = next((crs for crs in systems if not _same_unit(crs, systems[0], axis)), None)
    if other is None:
        return []
    first, second = (crs.axis_info[axis].unit_name for crs in (systems[0], other))
    return [
        f"its records give both {first} and {second} as the unit of {what}; the first is used, "
        "unless you give --units"
    ]
