"""The length of a file's unit."""

from pointcarlo.io._scan import Scan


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
