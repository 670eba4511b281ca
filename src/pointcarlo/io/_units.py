"""The length of a file's unit."""

from pointcarlo.io._scan import Scan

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


def metres_per_unit(scan: Scan) -> tuple[float, float] | None:
    """Horizontal and vertical, or None without a CRS.

    Heights take the horizontal unit where the CRS has no vertical axis.
    """
    if scan.crs is None or len(scan.crs.axis_info) < 2:
        return None
    if scan.crs.is_geographic:
        raise ValueError(
            f"its coordinates are degrees of longitude and latitude ({scan.crs.name}), so "
            "distances between points mean nothing; reproject it to a projected CRS such as UTM"
        )
    factors = [axis.unit_conversion_factor for axis in scan.crs.axis_info]
    return factors[0], factors[-1]
