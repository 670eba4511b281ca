"""Builds a coordinate system from the GeoTIFF keys in a LAS file.

laspy is not used here, because it reads only two of the keys. It misses the units and the vertical
system, and takes a custom projection for the longitude and latitude that it is based on.
"""

import math
import re
import struct
from contextlib import suppress
from functools import cache, partial
from typing import Any

from pyproj import CRS
from pyproj.crs import (
    CoordinateOperation,
    Datum,
    Ellipsoid,
    GeographicCRS,
    PrimeMeridian,
    ProjectedCRS,
)
from pyproj.crs.datum import CustomDatum, CustomEllipsoid
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from pointcarlo.io.crs import CrsParts, Unit, crs_from_text, height_crs, in_unit, local_crs

Keys = dict[int, Any]

DIRECTORY, DOUBLES, TEXTS = 34735, 34736, 34737
_MODEL, _CITATION, _GEOGRAPHIC, _GEOGRAPHIC_CITATION, _DATUM = 1024, 1026, 2048, 2049, 2050
_ELLIPSOID, _MAJOR_AXIS, _MINOR_AXIS, _INVERSE_FLATTENING = range(2056, 2060)
_PROJECTED, _PROJECTED_CITATION, _PROJECTION, _METHOD, _UNIT, _UNIT_SIZE = range(3072, 3078)
_VERTICAL, _VERTICAL_CITATION, _VERTICAL_UNIT = 4096, 4097, 4099
_CITATIONS = (_PROJECTED_CITATION, _CITATION, _GEOGRAPHIC_CITATION, _VERTICAL_CITATION)
_PROJECTED_MODEL, _GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 1, 2, 3
_METRE, _FOOT, _US_FOOT = 9001, 9002, 9003
_GREENWICH = 8901

# These give PROJ's name for each method, and the keys in which writers put each parameter.
_METHODS = {
    1: "tmerc",
    7: "merc",
    8: "lcc",
    9: "lcc",
    10: "laea",
    11: "aea",
    16: "sterea",
    17: "eqc",
    18: "cass",
}
_PARAMETERS = {
    "lat_ts": (3078,),
    "lat_1": (3078, 3081),
    "lat_2": (3079,),
    "lon_0": (3080, 3084, 3088),
    "lat_0": (3081, 3085, 3089),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
}
# This finds the unit in `LUnits = Foot_US`, `..._FIPS_3601_Feet` or `NAVD88 - Geoid12B (meters)`.
_CITED_UNIT = re.compile(
    r"(?:units *= *|_|\()(?P<before>us[ _]survey[ _]|us[ _]|international[ _])?"
    r"(?:(?P<foot>foot|feet|ft)|meters?|metres?|m)(?P<after>[ _]?(?:us|intl))? *(?:[)|\n]|$)",
    re.I,
)


def crs_from_keys(directory: bytes, doubles: bytes, texts: bytes) -> CRS | None:
    keys = _read_keys(directory, doubles, texts)
    # ArcGIS and PDAL put whole WKT in a citation, after "ESRI PE String = ".
    strings = (re.search(r"\b[A-Z_]+CR?S\[[^|]*", str(keys.get(key))) for key in _CITATIONS)
    cited = [CrsParts.of(crs_from_text(found[0])) for found in strings if found]
    registered = CrsParts.of(_registered(keys.get(_PROJECTED)))
    horizontal, vertical = (
        next(filter(None, parts), None) for parts in zip(registered, *cited, strict=True)
    )
    return CrsParts(_horizontal(keys, horizontal), _vertical(keys, vertical)).joined()


def _read_keys(directory: bytes, doubles: bytes, texts: bytes) -> Keys:
    keys: Keys = {}
    entries = list(struct.iter_unpack("<4H", directory[: len(directory) // 8 * 8]))
    for key, location, count, value in entries[1:]:
        with suppress(struct.error):
            if location == 0:
                keys[key] = value
            elif location == DIRECTORY:
                (keys[key],) = struct.unpack_from("<H", directory, 2 * value)
            elif location == DOUBLES:
                (keys[key],) = struct.unpack_from("<d", doubles, 8 * value)
            elif location == TEXTS and key in _CITATIONS:
                keys[key] = texts[value : value + count].decode(errors="replace").strip("\0| ")
    return keys


def _horizontal(keys: Keys, known: CRS | None) -> CRS | None:
    unit, model = _units().get(keys.get(_UNIT, 0)), keys.get(_MODEL)
    if unit is None and 0 < keys.get(_UNIT_SIZE, 0) < math.inf:
        unit = Unit("custom unit", keys[_UNIT_SIZE])
    is_projected = model == _PROJECTED_MODEL or any(
        map(keys.get, (_PROJECTED, _PROJECTION, _METHOD))
    )
    # A cited longitude and latitude may be only what the projection is based on.
    is_base = known and known.is_geographic and not _registered(keys.get(_PROJECTED))
    if known and not (is_base and is_projected):
        return in_unit(known, unit) if unit else known
    base = _base(keys)
    if not is_projected and model == _GEOCENTRIC_MODEL:
        return _geocentric(base)
    if not is_projected and model == _GEOGRAPHIC_MODEL:
        return base or CRS("+proj=longlat +ellps=WGS84")
    # What follows a plus is the vertical system.
    names = (str(keys.get(key, "")).partition(" + ")[0] for key in _CITATIONS[:2])
    unit = unit or next(filter(None, map(_cited_unit, names)), None)
    if not is_projected and unit is None:
        return base
    if base and (custom := _custom_projection(keys, base, unit or _units()[_METRE])):
        return custom
    return unit and local_crs(unit)


def _vertical(keys: Keys, known: CRS | None) -> CRS | None:
    unit = _units().get(keys.get(_VERTICAL_UNIT, 0))
    unit = unit or _cited_unit(str(keys.get(_VERTICAL_CITATION, "")))
    # Old files hold the code of a datum here, which may since have been given to another CRS.
    registered = _registered(keys.get(_VERTICAL))
    if registered and registered.is_geographic and len(registered.axis_info) == 3:
        is_ellipsoid_code = 5001 <= keys[_VERTICAL] <= 5033
        unit = unit or (None if is_ellipsoid_code else _units()[_METRE])
    vertical = CrsParts.of(registered).vertical or known
    if unit is None:
        return vertical
    return in_unit(vertical, unit) if vertical else height_crs(unit)


def _base(keys: Keys) -> CRS | None:
    """Returns the geographic system, found by its code, its datum or only its ellipsoid."""
    if registered := _registered(keys.get(_GEOGRAPHIC)):
        return registered
    shape = keys.get(_INVERSE_FLATTENING), keys.get(_MINOR_AXIS)
    custom = partial(CustomDatum, "unknown", prime_meridian=PrimeMeridian.from_epsg(_GREENWICH))
    for datum in (
        lambda: Datum.from_epsg(keys[_DATUM]),
        lambda: custom(Ellipsoid.from_epsg(keys[_ELLIPSOID])),
        lambda: custom(CustomEllipsoid("unknown", keys[_MAJOR_AXIS], *shape)),
    ):
        with suppress(CRSError, KeyError):
            return CRS(GeographicCRS("custom", datum=datum()))
    return None


def _geocentric(base: CRS | None) -> CRS:
    if base is None or not base.is_geographic:
        return base or CRS("+proj=geocent +ellps=WGS84")
    definition = base.to_json_dict() | {"type": "GeodeticCRS"}
    definition["coordinate_system"] = CRS(4978).to_json_dict()["coordinate_system"]
    definition.pop("id", None)
    return CRS.from_json_dict(definition)


def _custom_projection(keys: Keys, base: CRS, unit: Unit) -> CRS | None:
    try:
        if keys.get(_METHOD) in _METHODS:
            words = [f"+proj={_METHODS[keys[_METHOD]]}"]
            for name, places in _PARAMETERS.items():
                factor = unit.metres if name in ("x_0", "y_0") else 1
                words += [f"+{name}={keys[key] * factor!r}" for key in places if key in keys][:1]
            conversion = CRS(" ".join(words)).coordinate_operation
        else:
            conversion = CoordinateOperation.from_epsg(keys[_PROJECTION])
        return in_unit(CRS(ProjectedCRS(conversion, "custom projection", geodetic_crs=base)), unit)
    except (CRSError, KeyError):
        return None


def _registered(code: Any) -> CRS | None:
    for authority in ("EPSG", "ESRI") if code else ():
        with suppress(CRSError):  # 32767 stands for "user-defined".
            return CRS.from_authority(authority, code)
    return None


def _cited_unit(citation: str) -> Unit | None:
    if not (match := _CITED_UNIT.search(citation)):
        return None
    is_us = "us" in f"{match['before']} {match['after']}".lower()
    return _units()[(_US_FOOT if is_us else _FOOT) if match["foot"] else _METRE]


@cache
def _units() -> dict[int, Unit]:
    units = get_units_map("EPSG", "linear").values()
    return {int(unit.code): Unit(unit.name, unit.conv_factor) for unit in units}
