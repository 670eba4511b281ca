"""Draws a GeoTIFF raster: heights as a hillshade, other values in colour, or a profile."""

import math
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointcarlo.io import Scan
from pointcarlo.io.crs import crs_from_text
from pointcarlo.io.errors import FormatError, import_extra, wrap_errors
from pointcarlo.io.units import unit_lengths
from pointcarlo.pictures import colours
from pointcarlo.pictures.canvas import Projection, draw
from pointcarlo.pictures.page import Panel, Ruler, write_picture
from pointcarlo.pictures.regions import Section, nothing_in
from pointcarlo.pictures.selection import about
from pointcarlo.pictures.statistics import ValueSummary
from pointcarlo.pictures.view import ViewOptions

SUFFIXES = (".tif", ".tiff")
# A band's description or else the file's name shows that it holds heights.
_HEIGHTS = re.compile(r"(?<![a-z])(terrain|surface|elevation|dtm|dsm|dem)(?![a-z])", re.I)
# The light comes from the north-west, at 45 degrees above the horizon.
_TO_THE_LIGHT = np.array([-0.5, 0.5, math.sqrt(0.5)])
_AMBIENT = 0.12
_SHARP_BEND = 4  # A cell gets half the light where the slopes change by this much in all.


def view_raster(file: Path, out: Path, options: ViewOptions) -> list[str]:
    """Writes a picture of the raster's first band, and returns notes."""
    if options.color not in (None, "hillshade", "value"):
        raise ValueError(f"--color must be hillshade or value for a raster, not {options.color!r}")
    with wrap_errors(file, "it is damaged, or is not a GeoTIFF"), warnings.catch_warnings():
        rasterio = import_extra("rasterio")
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        file.open("rb").close()  # This names a missing file in the usual words.
        with rasterio.open(file.absolute(), driver="GTiff") as raster:
            if raster.transform.b or raster.transform.d:
                raise FormatError("its grid is rotated; warp it so that north is up")
            crs = crs_from_text(raster.crs.to_wkt()) if raster.crs else None
            with about(file):
                metres = unit_lengths(Scan(np.empty((0, 3)), crs=crs), options.units)
            projection = Projection(options.camera, metres, options.region)
            kind, bands = raster.descriptions[0] or "", raster.count
            title = file.name + f": {kind}" * (kind not in ("", file.stem))
            if isinstance(options.region, Section):
                panel, caption = _profile(raster, title, options.region, projection, options.size)
            else:
                has_heights = _HEIGHTS.search(kind or file.stem) is not None
                is_shaded = options.color == "hillshade" if options.color else has_heights
                panel, caption = _map(raster, title, is_shaded, projection, options.size)
    write_picture(out, [panel], caption)
    return [f"{file}: only the first of its {bands} bands is drawn"] * (bands > 1)


def _map(
    raster: Any, title: str, is_shaded: bool, projection: Projection, size: int
) -> tuple[Panel, str]:
    """Returns a panel with north up, and a caption."""
    from rasterio.enums import Resampling

    grid, whole = raster.transform, np.array([raster.width, raster.height])
    origin, cell = np.array([grid.c, grid.f]), np.array([grid.a, grid.e])
    first, last = np.zeros(2, int), whole
    if projection.region is not None:
        cells = (projection.region.outline - origin) / cell
        first = np.floor(cells.min(axis=0)).clip(0, whole).astype(int)
        last = np.ceil(cells.max(axis=0)).clip(0, whole).astype(int)
    if not (counts := last - first).all():
        raise FormatError(_no_values(raster, projection))
    extent = counts * np.abs(cell)
    pixels = np.maximum(np.rint(extent * size / extent.max()), 1).astype(int)
    shape = np.minimum(counts, pixels)
    window = tuple(zip(first.tolist(), last.tolist(), strict=True))[::-1]
    values = raster.read(
        1, window=window, out_shape=tuple(shape[::-1]), resampling=Resampling.average, masked=True
    )
    values = _numbers(raster, values)[:: -int(np.sign(cell[1])), :: int(np.sign(cell[0]))]
    if not np.isfinite(values).any():
        raise FormatError(_no_values(raster, projection))

    summary = ValueSummary(values[np.isfinite(values)])
    colouring = colours.by_value(title, summary, colours.RELIEF if is_shaded else colours.RAMP)
    image = colouring.paint(values.ravel()).reshape(*values.shape, 3)
    if is_shaded:
        light = _hillshade(values * projection.factors[2], extent / shape * projection.factors[:2])
        image = (image * light[..., None]).clip(0, 255).astype(np.uint8)
    image[~np.isfinite(values)] = 255
    columns, rows = (_cell_of_each_pixel(shape[axis], pixels[axis]) for axis in (0, 1))

    (west, south), (east, north) = np.sort(origin + np.stack([first, last]) * cell, axis=0)
    rulers = (
        Ruler(projection.axis_label(0), west, east),
        Ruler(projection.axis_label(1), south, north),
    )
    caption = (
        f"{counts[0]:,} × {counts[1]:,} cells, each {projection.length_text(abs(cell[0]))} wide"
    )
    if (shape < counts).any():
        caption += f"; a pixel is the mean of {counts.prod() / shape.prod():.3g} cells"
    caption += "; white has no data" * (not np.isfinite(values).all())
    scale = extent.max() / size * projection.factors[0], projection.unit
    return Panel(image[rows][:, columns], colouring, *scale, *rulers), caption


def _cell_of_each_pixel(cells: int, pixels: int) -> np.ndarray:
    return ((np.arange(pixels) + 0.5) * cells / pixels).astype(int)


def _hillshade(heights: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Returns the light on each cell, which is 1 on level ground. Rows run from north to south.

    Sharp bends are darkened too, because the slope alone would hide a spike or pit of one cell.
    """
    padded = np.pad(heights, 1, constant_values=np.nan)
    to_east, to_west = padded[1:-1, 2:] - heights, padded[1:-1, :-2] - heights
    to_north, to_south = padded[:-2, 1:-1] - heights, padded[2:, 1:-1] - heights
    east, north = np.nan_to_num([to_east, to_north]) - np.nan_to_num([to_west, to_south])
    east, north = east / (2 * cell[0]), north / (2 * cell[1])
    facing = _TO_THE_LIGHT[2] - east * _TO_THE_LIGHT[0] - north * _TO_THE_LIGHT[1]
    light = np.maximum(facing, 0) / np.sqrt(1 + east**2 + north**2) / _TO_THE_LIGHT[2]
    bend = np.nan_to_num((to_east + to_west) / cell[0] + (to_north + to_south) / cell[1])
    return _AMBIENT + (1 - _AMBIENT) * light / (1 + (bend / _SHARP_BEND) ** 2)


def _profile(
    raster: Any, title: str, section: Section, projection: Projection, size: int
) -> tuple[Panel, str]:
    """Draws the values along the middle of a section."""
    places = section.at(np.linspace(0, section.length, size))
    (west, east), (south, north) = np.sort(np.reshape(raster.bounds, (2, 2)), axis=0).T
    places = places[((places > [west, south]) & (places < [east, north])).all(axis=1)]
    values = [_numbers(raster, cell)[0] for cell in raster.sample(places.tolist(), 1, masked=True)]
    points = np.c_[places, values][np.isfinite(values)]
    if not len(points):
        raise FormatError(_no_values(raster, projection))
    colouring = replace(colours.by_value(title, ValueSummary(points[:, 2])), bar=None)
    caption = f"the cells along the section, each {projection.length_text(raster.res[0])} wide"
    return draw(points, points[:, 2], colouring, projection, size), caption


def _numbers(raster: Any, stored: np.ma.MaskedArray) -> np.ndarray:
    """Returns the values that the stored ones stand for, with NaN for no data."""
    return np.ma.filled(stored.astype(np.float64), np.nan) * raster.scales[0] + raster.offsets[0]


def _no_values(raster: Any, projection: Projection) -> str:
    if projection.region is None:
        return "none of its cells has a value"
    return nothing_in(projection.region, "cell with a value", np.reshape(raster.bounds, (2, 2)))
