"""Converts a file's coordinates to metres, by its units and the scale of its projection."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.io.scan import Scan
from pointcarlo.io.strays import sample_of

if TYPE_CHECKING:
    from pyproj import CRS

_SCALE_TOLERANCE = 0.01
_SCALE_STEP = 0.0025
# Coordinates that lie more degrees than this outside a CRS's area are really local ones.
_AREA_MARGIN = 20

# These are PROJ's abbreviations.
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937}


def parse_units(text: str) -> tuple[float, float]:
    """Returns the metres per horizontal and per vertical unit for text such as `us-ft,m`."""
    names = [name.strip() for name in str(text).lower().split(",")]
    if len(names) > 2 or not _METRES.keys() >= set(names):
        raise ValueError(
            f"units must be one of {', '.join(_METRES)}, or a horizontal and a vertical unit such "
            f"as ft,m, and not {text!r}"
        )
    return _METRES[names[0]], _METRES[names[-1]]


def unit_lengths(scan: Scan, units: str | None = None) -> np.ndarray | None:
    """Returns the metres per unit of x, y and z, or None if neither `units` nor the CRS says.

    The value for z is negative if the CRS measures depth. If the CRS gives only a horizontal or
    only a vertical unit, that unit serves for all three axes.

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
            + (" or, if that CRS is wrong, give --units" if units is None else "")
        )
    elif crs.is_geocentric:
        raise ValueError(
            "its coordinates are geocentric, so z is not up; reproject it or, if that CRS is "
            "wrong, give --units"
        )
    else:
        horizontal, vertical = axes[0].unit_conversion_factor, axes[-1].unit_conversion_factor
    return np.array([horizontal, horizontal, -vertical if measures_depth(crs) else vertical])


def look_like_degrees(points: np.ndarray) -> bool:
    """Returns whether x and y could be angles, and would make a thin needle as lengths."""
    sample = sample_of(points)
    if len(sample) < 2 or (np.abs(np.median(sample[:, :2], axis=0)) > [360, 90]).any():
        return False
    lower = np.percentile(sample[:, :2], 1, axis=0, method="lower")
    upper = np.percentile(sample[:, :2], 99, axis=0, method="higher")
    return bool(0 < (upper - lower).max() < min(1, np.ptp(sample[:, 2]) / 100))


def measures_depth(crs: CRS | None) -> bool:
    return crs is not None and any(axis.direction == "down" for axis in crs.axis_info)


def ground_scale(scan: Scan, x: float, y: float) -> tuple[float, float]:
    """Returns the metres on the ground per metre of the map at a place, along x and along y.

    They are exactly 1 if both are within 1% of it. Otherwise they are rounded, so that adjacent
    files mostly agree.
    """
    measure = None if scan.crs is None else _scale_function(scan.crs.srs)
    scales = measure(x, y) if measure else (1.0, 1.0)
    if not all(0 < scale < math.inf for scale in scales):
        return 1.0, 1.0
    if all(abs(scale - 1) <= _SCALE_TOLERANCE for scale in scales):
        return 1.0, 1.0
    steps = [round(math.log(scale) / _SCALE_STEP) for scale in scales]
    return math.exp(steps[0] * _SCALE_STEP), math.exp(steps[1] * _SCALE_STEP)


def unprojection(crs: CRS) -> Callable[..., np.ndarray] | None:
    """Returns a function from x and y to degrees of longitude and latitude, if there is one."""
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    if not crs.is_projected or (base := crs.geodetic_crs) is None:
        return None
    try:
        inverse = Transformer.from_crs(crs, base, always_xy=True)
    except ProjError:
        return None
    degrees = math.degrees(base.axis_info[0].unit_conversion_factor)
    return lambda x, y: np.multiply(inverse.transform(x, y), degrees)


@lru_cache(maxsize=64)
def _scale_function(definition: str) -> Callable[[float, float], tuple[float, float]] | None:
    """The scale is measured on the ellipsoid, because PROJ takes Web Mercator for a sphere."""
    from pyproj import CRS

    crs = CRS(definition)
    while crs.is_compound or crs.is_bound:
        crs = crs.sub_crs_list[0] if crs.sub_crs_list else CRS(crs.source_crs)
    if (inverse := unprojection(crs)) is None or (ellipsoid := crs.get_geod()) is None:
        return None
    metre = 1 / crs.axis_info[0].unit_conversion_factor

    def measure(x: float, y: float) -> tuple[float, float]:
        lon, lat = inverse([x, x + metre, x], [y, y, y + metre]).tolist()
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
        crs = CRS.from_authority(*code)  # The WKT in LAS files names no area.
    return crs.area_of_use.bounds if crs.area_of_use else None
