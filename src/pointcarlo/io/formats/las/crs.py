"""The coordinate system of a LAS file, from WKT or GeoTIFF keys."""

import struct

from pyproj import CRS
from pyproj.crs import CompoundCRS
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from pointcarlo.io._crs import UNREADABLE
from pointcarlo.io.formats.las.source import LasSource

_WKT = (b"LASF_Projection", 2112)
_GEOTIFF = (b"LASF_Projection", 34735)
_MODEL_TYPE, _GEOGRAPHIC, _PROJECTED, _LINEAR_UNIT = 1024, 2048, 3072, 3076
_VERTICAL, _VERTICAL_UNIT = 4096, 4099
_PROJECTED_MODEL = 1


def read_crs(source: LasSource, notes: list[str]) -> CRS | None:
    records = {r.key: r for r in (*source.layout.records, *source.layout.extended_records)}
    unreadable = False
    for key, parse in ((_WKT, _from_wkt), (_GEOTIFF, _from_geotiff)):
        try:
            if key in records and (crs := parse(records[key].payload(source.file))):
                return crs
        except (CRSError, UnicodeDecodeError, struct.error):
            unreadable = True
    if unreadable:
        notes.append(UNREADABLE)
    return None


def _from_wkt(payload: bytes) -> CRS | None:
    text = payload.partition(b"\0")[0].decode(errors="replace").strip()
    return CRS.from_wkt(text) if text else None


def _from_geotiff(payload: bytes) -> CRS | None:
    # laspy reads neither the unit keys nor the vertical system, and takes a custom projection
    # for the longitude and latitude that it is based on.
    entries = list(struct.iter_unpack("<4H", payload[: len(payload) // 8 * 8]))[1:]
    keys = {key: value for key, location, _, value in entries if location == 0}
    horizontal = _registered(keys.get(_PROJECTED))
    projected = keys.get(_MODEL_TYPE) == _PROJECTED_MODEL or keys.get(_PROJECTED)
    if horizontal is None and not projected:
        return _registered(keys.get(_GEOGRAPHIC))
    if unit := _other_unit(keys.get(_LINEAR_UNIT), horizontal):
        name = f"{horizontal.name} in other units" if horizontal else "custom projection"
        horizontal = CRS.from_wkt(f'LOCAL_CS["{name}",{unit},AXIS["X",EAST],AXIS["Y",NORTH]]')
    if horizontal is None:
        return None

    vertical = _registered(keys.get(_VERTICAL))
    if vertical is not None and not vertical.is_vertical:
        vertical = None
    if unit := _other_unit(keys.get(_VERTICAL_UNIT), vertical):
        name = vertical.name if vertical else "height"
        vertical = CRS.from_wkt(f'VERT_CS["{name}",VERT_DATUM["{name}",2005],{unit}]')
    if vertical is None or len(horizontal.axis_info) != 2:
        return horizontal
    return CRS(CompoundCRS(f"{horizontal.name} + {vertical.name}", [horizontal, vertical]))


def _registered(code: int | None) -> CRS | None:
    try:
        return CRS.from_epsg(code) if code else None
    except CRSError:  # 32767 stands for "user-defined", and old files hold datum codes here
        return None


def _other_unit(code: int | None, crs: CRS | None) -> str | None:
    """The WKT of the unit with this EPSG code, unless `crs` already uses it."""
    if code is None or (crs is not None and crs.axis_info[0].unit_code == str(code)):
        return None
    for unit in get_units_map("EPSG", "linear").values():
        if unit.code == str(code):
            return f'UNIT["{unit.name}",{unit.conv_factor!r}]'
    return None
