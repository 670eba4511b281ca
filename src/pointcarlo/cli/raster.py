"""`pointcarlo raster`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pointcarlo.cli import options
from pointcarlo.cli.console import print_result, showing_progress
from pointcarlo.cli.head_start import decode_first
from pointcarlo.pipeline.options import RASTERIZE


@options.flags(RASTERIZE, after="out")
def raster(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT", help="Classified point files, or folders of them.")
    ],
    out: Annotated[
        Path, Option(metavar="FOLDER", help="The folder for terrain.tif, surface.tif and so on.")
    ],
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Make terrain, surface and canopy rasters of a survey.

    The files must have their classes, from `pointcarlo predict` or from any other tool. Each kind
    of raster is one GeoTIFF for the whole survey. This needs rasterio: pip install rasterio
    """
    given = options.as_keywords(RASTERIZE, flags)
    with decode_first(inputs), showing_progress() as progress:
        from pointcarlo.pipeline.rasterize import make_rasters

        paths, grid = make_rasters(inputs, out, given, progress)

    (height, width), resolution = grid.shape, grid.spacing.resolution
    if as_json:
        results = [{"kind": kind, "output": str(path)} for kind, path in paths.items()]
        facts = {"resolution": resolution, "width": width, "height": height, "bounds": grid.bounds}
        print(json.dumps({"results": results, **facts}))
        return
    for path in paths.values():
        print_result(f"{path}: {width:,} by {height:,} cells at a resolution of {resolution:g}")
