"""Lengths on the ground: a file's units, and the scale of its projection."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.io.scan import Scan

if TYPE_CHECKING:
    from pyproj import CRS

_SCALE_TOLERANCE = 0.01
_SCALE_STEP = 0.0025
# Degrees. Farther outside a CRS's area, the coordinates are not its own but local ones.
_AREA_MARGIN = 20

# PROJ's abbreviations.
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937}


def parse_units(text: str) -> tuple[float, float]:
    """Metres per horizontal and per vertical unit, from `ft` or `us-ft,m`."""
    names = [name.strip() for name in str(text).lower().split(",")]
    if len(names) > 2 or not _METRES.keys() >= set(names):
        raise ValueError(
            f"units must be one of {', '.join(_METRES)}, or a horizontal and a vertical one "
            f"as in ft,m; not {text!r}"
        )
    return _METRES[names[0]], _METRES[names[-1]]


def unit_lengths(scan: Scan, units: str | None = None) -> np.ndarray | None:
    """Metres per unit of x, y and z, from `units` or else the CRS; None where neither tells.

    That of z is negative where the CRS measures depth. A CRS without a vertical axis lends
    heights its horizontal unit, and the other way round.

    Raises:
        ValueError: the CRS is in degrees or geocentric. `units` overrides that, unless the points
            too look like degrees.
    """
    crs = scan.crs
    axes = [] if crs is None else crs.axis_info
    is_degrees = crs is not None and crs.is_geographic
    if units is not None and not (is_degrees and look_like_degrees(scan.points)):
        horizontal, vertical = parse_units(units)
    elif crs is None or not axes:
        return None
    elif is_degrees:
        raise ValueError(
            f"its coordinates are degrees of longitude and latitude ({crs.name}), so distances "
            "between points mean nothing; reproject it to a projected CRS such as UTM"
            + (" or, if that CRS is wrong, name their --units" if units is None else "")
        )
    elif crs.is_geocentric:
        raise ValueError(
            "its coordinates are geocentric, so z is not up; reproject it or, if that CRS is "
            "wrong, name their --units"
        )
    else:
        horizontal, vertical = axes[0].unit_conversion_factor, axes[-1].unit_conversion_factor
    return np.array([horizontal, horizontal, -vertical if measures_depth(crs) else vertical])


def look_like_degrees(points: np.ndarray) -> bool:
    """Within the range of angles, and a needle if they were lengths."""
    if len(points) < 2 or abs(points[0, 0]) > 360 or abs(points[0, 1]) > 90:
        return False
    width, depth, height = np.ptp(points, axis=0)
    return bool(0 < max(width, depth) < min(1, height / 100))


def measures_depth(crs: CRS | None) -> bool:
    return crs is not None and any(axis.direction == "down" for axis in crs.axis_info)


def ground_scale(scan: Scan, x: float, y: float) -> tuple[float, float]:
    """Metres on the ground per metre of the map, along x and y, at a place in the file's units.

    Exactly 1 where both are within 1%. Otherwise rounded, so that adjacent files mostly agree.
    """
    measure = None if scan.crs is None else _scale_function(scan.crs.srs)
    scales = measure(x, y) if measure else (1.0, 1.0)
    if not all(0 < scale < math.inf for scale in scales):
        return 1.0, 1.0
    if all(abs(scale - 1) <= _SCALE_TOLERANCE for scale in scales):
        return 1.0, 1.0
    steps = [round(math.log(scale) / _SCALE_STEP) for scale in scales]
    return math.exp(steps[0] * _SCALE_STEP), math.exp(steps[1] * _SCALE_STEP)


@lru_cache(maxsize=64)
def _scale_function(definition: str) -> Callable[[float, float], tuple[float, float]] | None:
    """Measured on the ellipsoid: PROJ's own factors take Web Mercator for a sphere."""
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    try:
        crs = CRS(definition)
        while crs.is_compound or crs.is_bound:
            crs = crs.sub_crs_list[0] if crs.sub_crs_list else CRS(crs.source_crs)
        base, ellipsoid = crs.geodetic_crs, crs.get_geod()
        if not crs.is_projected or base is None or ellipsoid is None:
            return None
        inverse = Transformer.from_crs(crs, base, always_xy=True)
    except ProjError:
        return None
    metre = 1 / crs.axis_info[0].unit_conversion_factor
    degrees = math.degrees(base.axis_info[0].unit_conversion_factor)

    def measure(x: float, y: float) -> tuple[float, float]:
        angles = inverse.transform([x, x + metre, x], [y, y, y + metre])
        lon, lat = np.multiply(angles, degrees).tolist()
        along_x, along_y = ellipsoid.inv([lon[0]] * 2, [lat[0]] * 2, lon[1:], lat[1:])[2]
        is_off = max(abs(along_x - 1), abs(along_y - 1)) > _SCALE_TOLERANCE
        return (along_x, along_y) if is_off and _is_near_area(crs, lon[0], lat[0]) else (1.0, 1.0)

    return measure


def _is_near_area(crs: CRS, lon: float, lat: float) -> bool:
    if (area := _area_of_use(crs.srs)) is None:
        return True
    west, south, east, north = area
    width = (east - west) % 360 or 360
    return (
        south - _AREA_MARGIN <= lat <= north + _AREA_MARGIN
        and (lon - west + _AREA_MARGIN) % 360 <= width + 2 * _AREA_MARGIN
    )


@lru_cache(maxsize=64)
def _area_of_use(definition: str) -> tuple[float, float, float, float] | None:
    from pyproj import CRS

    crs = CRS(definition)
    if crs.area_of_use is None and (code := crs.to_authority(min_confidence=25)):
        crs = CRS.from_authority(*code)  # the WKT of LAS files names no area
    return crs.area_of_use.bounds if crs.area_of_use else None
