"""What a survey's headers tell before its points are read, and what they give cause to refuse."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Columns, Source
from pointcarlo.io import FileError, Scan
from pointcarlo.io.crs import same_crs
from pointcarlo.io.units import ground_scale, look_like_degrees, unit_lengths
from pointcarlo.progress import Progress, log
from pointcarlo.rasters import KINDS

if TYPE_CHECKING:
    from pyproj import CRS

# A file with fewer points may hold nothing but strays.
_FEW_POINTS = 10_000


class Headers(NamedTuple):
    """What holds for the whole survey.

    Attributes:
        typical: The file of the median density, where each file counts by its points.
        metres: The metres on the ground per unit of x, y and z. The last is negative for depths.
        height_unit: The metres per unit of z, if the files or the user have stated it.
        least_extent: The survey is at least this wide and this long, in the files' unit.
    """

    typical: Entry
    crs: "CRS | None"
    metres: np.ndarray
    height_unit: float | None
    least_extent: np.ndarray


def read_headers(
    entries: Sequence[Entry],
    fields: Sequence[str],
    columns: Columns,
    units: str | None,
    progress: Progress,
) -> Headers:
    found: list[tuple[Entry, Scan, int]] = []
    for entry in entries:
        progress(0, f"{entry.path}: reading its header")
        corners, count = entry.corners(columns)
        if len(corners):
            found.append((entry, corners, count))
            _check_fields(entry, fields, columns)
    if not found:
        raise ValueError("the files hold no points")
    # The longest definition says the most, such as the datum of the heights.
    fullest, stated, _ = max(found, key=lambda each: len(each[1].crs.srs) if each[1].crs else 0)
    for entry, corners, _ in found:
        if not same_crs(corners.crs, stated.crs):
            remedy = "reproject it" if corners.crs else "put a .prj file beside it"
            raise FileError(
                entry.path,
                f"its coordinate system ({corners.crs.name if corners.crs else 'none'}) is not "
                f"that of {fullest.path} ({stated.crs.name if stated.crs else 'none'}); {remedy}, "
                "or make its rasters in a run of its own",
            )

    boxes = np.array([corners.points[:, :2] for _, corners, _ in found])
    counts = np.array([count for *_, count in found])
    with np.errstate(all="ignore"):
        order = np.argsort(np.ptp(boxes, axis=1).prod(axis=1) / counts, kind="stable")
    typical, corners, _ = found[order[counts[order].cumsum().searchsorted(counts.sum() / 2)]]
    lengths = _unit_lengths(typical, corners, units)
    scale = (1, 1) if units else ground_scale(corners, *corners.points[:, :2].mean(axis=0))
    metres = np.multiply(1.0 if lengths is None else lengths, [*scale, 1])
    # A header's box may be too large, so only the distances between the boxes are certain.
    large = boxes[counts >= _FEW_POINTS]
    extent = large[:, 0].max(axis=0, initial=-np.inf) - large[:, 1].min(axis=0, initial=np.inf)
    unit = None if lengths is None else abs(lengths[2])
    return Headers(typical, stated.crs, metres, unit, np.maximum(extent, 0))


def _check_fields(entry: Entry, fields: Sequence[str], columns: Columns) -> None:
    if fields:
        source = Source(next(entry.chunks((), columns)), str(entry.path))
        for name in fields:
            source.field(name, f"and the other kinds of raster are {', '.join(KINDS)}")


def _unit_lengths(entry: Entry, corners: Scan, units: str | None) -> np.ndarray | None:
    try:
        lengths = unit_lengths(corners, units)
    except ValueError as error:
        raise FileError(entry.path, str(error)) from None
    if lengths is None and look_like_degrees(corners.points):
        raise FileError(
            entry.path,
            "its coordinates look like degrees of longitude and latitude; reproject it to a "
            "projected CRS such as UTM or, if they are really lengths, give --units",
        )
    if lengths is None:
        log.info("the files give no coordinate system, so their unit is assumed to be the metre")
    return lengths
