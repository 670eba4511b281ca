"""`rasterize`: the loop with no model, and rasters as its output."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.inputs import find_inputs
from pointcarlo.catalogue.source import Paths
from pointcarlo.io.errors import PathName
from pointcarlo.options import checked, configured, keywords
from pointcarlo.pipeline.job import job_without_model
from pointcarlo.pipeline.loop import Loop
from pointcarlo.pipeline.options import RASTERIZE, InputOptions
from pointcarlo.pipeline.outputs.rasters import Rasters
from pointcarlo.pipeline.paths import claimed
from pointcarlo.progress import Progress, silent
from pointcarlo.rasters import fields_among
from pointcarlo.rasters.geotiff import import_rasterio
from pointcarlo.rasters.grid import RasterGrid
from pointcarlo.rasters.headers import read_headers
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.site import Tiling

# The side of the store's cells, in metres.
_CELL = 16.0
_SHARE_OF_READING = 0.6


@keywords(RASTERIZE, after="out")
def rasterize(
    inputs: Paths, *, out: PathName, progress: Progress | None = None, **options: Any
) -> dict[str, Path]:
    """Make GeoTIFF rasters of a classified survey, with no seams, and return each kind's file.

    It needs rasterio, and no model. If any file cannot be read, no raster is written.

    Args:
        inputs: Point files, or folders of them.
        out: The folder that receives terrain.tif, surface.tif and so on.
        {options}
        progress: As in `predict`.
    """
    return make_rasters(inputs, Path(out), options, progress or silent)[0]


def make_rasters(
    inputs: Paths, folder: Path, options: Mapping[str, Any], progress: Progress
) -> tuple[dict[str, Path], RasterGrid]:
    given = checked(RASTERIZE, options)
    rasters, chosen = configured(Rasters, given), configured(InputOptions, given)
    import_rasterio()
    entries = [Entry(found.path) for found in find_inputs(inputs)]
    paths = rasters.paths(folder)
    fields = fields_among(rasters.kinds)
    headers = read_headers(entries, fields, chosen.columns, chosen.units, progress)
    rasters.start(headers)

    cell = _CELL / float(headers.metres[0])
    reading = Reading(columns=chosen.columns, units=chosen.units)
    job = job_without_model(reading, Tiling(cell, spacing=cell), chosen, [rasters])
    files = sorted((entry.path for entry in entries), key=lambda file: file != headers.typical.path)
    loop = Loop(job, job.files(entries), "cpu")
    with ExitStack() as stack:
        for path in paths.values():
            stack.enter_context(claimed(path))
        outcomes = loop.run(files, _part(progress, 0, _SHARE_OF_READING))
        for outcome in stack.enter_context(closing(outcomes)):  # type: ignore[type-var]
            if outcome.error:
                raise outcome.error
        return paths, rasters.write(paths, _part(progress, _SHARE_OF_READING, 1))


def _part(progress: Progress, start: float, end: float) -> Progress:
    return lambda fraction, text: progress(start + fraction * (end - start), text)
