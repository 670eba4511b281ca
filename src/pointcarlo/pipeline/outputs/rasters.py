"""The output that makes one raster of each kind from all the files of a survey."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointcarlo import options
from pointcarlo.classes import GROUND, LABEL_FIELDS, WATER
from pointcarlo.options import option
from pointcarlo.options.kinds import NAME, SWITCH, InvalidOptionError, Kind, number
from pointcarlo.pipeline.outputs.base import Output, Sink
from pointcarlo.progress import Progress, log
from pointcarlo.rasters import CANOPY, DENSITY, KINDS, SURFACE, TERRAIN, fields_among

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.rasters.grid import RasterGrid
    from pointcarlo.rasters.headers import Headers
    from pointcarlo.rasters.summary import Summary
    from pointcarlo.survey.files import Sites
    from pointcarlo.survey.site import Block, Site

_RETURN_NUMBER = "return_number"
# In metres. Beyond this, the cells cannot be numbered.
_FARTHEST = 1e9
_UNIT_NAMES = {1: "metre", 0.3048: "foot", 1200 / 3937: "US survey foot", 0.01: "cm", 0.001: "mm"}


def _kinds(value: Any) -> list[str]:
    """Only commas separate the names, since a field's may have spaces."""
    names = options.kinds.each(NAME.check, value.split(",") if isinstance(value, str) else value)
    names = [name.lower() if name.lower() in KINDS else name for name in map(str.strip, names)]
    if not any(names):
        raise InvalidOptionError(f"some of {', '.join(KINDS)} and the names of fields")
    return list(dict.fromkeys(filter(None, names)))


@dataclass
class Rasters(Output):
    """It gathers from every file, so all of them must go through one process."""

    kinds: Sequence[str] = option(
        Kind("NAMES", str, _kinds),
        "The rasters to make: any of terrain, surface, canopy and density, or a field's name for "
        "a raster of its mean. The default is terrain,surface,canopy.",
        (TERRAIN, SURFACE, CANOPY),
    )
    resolution: float | None = option(
        number("SIZE", 1e-6, 1e6),
        "The side of a cell, in the files' unit. By default, it is chosen to suit the density of "
        "the points.",
    )
    label_field: str | None = option(
        NAME, "The field that holds the classes. The default is classification or label."
    )
    overwrite: bool = option(SWITCH, "Replace rasters that exist.", False)

    def paths(self, folder: Path) -> dict[str, Path]:
        """Returns each kind's file. It refuses those that cannot or may not be written."""
        from pointcarlo.io import FileError
        from pointcarlo.io.atomic import check_writable

        if folder.is_file() or (folder.suffix.lower() in (".tif", ".tiff") and not folder.is_dir()):
            raise FileError(folder, "--out must name a folder, which receives a file of each kind")
        names = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", kind) + ".tif" for kind in self.kinds]
        if len({name.lower() for name in names}) < len(names):
            raise ValueError("two of the kinds would have the same file name")
        paths = {kind: folder / name for kind, name in zip(self.kinds, names, strict=True)}
        for path in paths.values():
            if path.is_dir():
                raise FileError(path, "it is a folder")
            if path.exists() and not self.overwrite:
                raise FileError(
                    path, "it exists already; choose another folder, or give --overwrite"
                )
            check_writable(path)
        return paths

    def start(self, headers: Headers) -> None:
        """Comes before `configure`. The typical file must then be the first that is read."""
        self._headers = headers
        self._needs_ground = TERRAIN in self.kinds or CANOPY in self.kinds
        self._without_ground: list[str] = []
        self._summary: Summary | None = None
        if self.resolution:
            self._summary = self._new_summary(self.resolution)

    def configure(self, plan: Plan) -> None:
        from pointcarlo.catalogue.source import label_fields

        fields: dict[str, float | None] = {_RETURN_NUMBER: 0.0}
        labels: tuple[str, ...] = ()
        if self._needs_ground or self.label_field:
            labels = label_fields(self.label_field)
        else:  # these kinds need the classes only to leave out noise, so a file may have none
            fields[LABEL_FIELDS[0]] = 0.0
        fields |= dict.fromkeys(fields_among(self.kinds))
        self._columns = [list(fields).index(n) for n in (_RETURN_NUMBER, *fields_among(self.kinds))]
        self._has_labels = bool(labels)
        plan.reading = replace(
            plan.reading,
            fields=fields,
            label_fields=labels,
            label_purpose="which is needed for the classes (`pointcarlo predict` gives them, and "
            "--label-field names another field)",
            in_metres=False,
        )

    def open(self, file: Path, plan: Plan, files: Sites) -> Sink:
        return _RasterSink(self)

    def begin(self, site: Site) -> None:
        import numpy as np

        from pointcarlo.io import FileError
        from pointcarlo.rasters.density import first_return_density
        from pointcarlo.rasters.grid import default_resolution
        from pointcarlo.survey.spacing import check_unit

        metres = self._headers.metres
        if len(site.own) and (farthest := np.abs(site.own.box() * metres[:2]).max()) > _FARTHEST:
            raise FileError(
                site.name,
                f"a coordinate of {farthest:.3g} m is past the limit of {_FARTHEST:.0e} m; remove "
                "stray points, or subtract an origin",
            )
        if site.name == str(self._headers.typical.path) and not self._headers.height_unit:
            check_unit(site.name, site.own.spacing(), has_unit=False)
        if self._summary is None:
            density = first_return_density(site.own) / (metres[0] * metres[1])
            self._summary = self._new_summary(default_resolution(density, metres))
        if self._needs_ground and len(site.own) and not site.own.counts([GROUND, WATER]).any():
            self._without_ground.append(site.name)

    def add(self, block: Block) -> None:
        assert self._summary
        values = block["fields"]
        classes = block["file_label"] if self._has_labels else _as_codes(values[:, 1])
        self._summary.add(block.points, classes, values.take(self._columns, axis=1))

    def write(self, paths: dict[str, Path], progress: Progress) -> RasterGrid:
        """Draws the rasters once every file has been added. None appears until all are whole."""
        from pointcarlo.io.atomic import check_writable, replacing
        from pointcarlo.rasters.drawing import Drawing
        from pointcarlo.rasters.geotiff import GeoTiff, draft_beside
        from pointcarlo.threads import map_ahead

        assert self._summary
        grid = self._checked_grid(self._summary)
        drawing = Drawing(self._summary, grid, self.kinds)
        windows = drawing.windows()
        cells = sum(window.shape[0] * window.shape[1] for window in windows)
        check_writable(paths[self.kinds[0]], 4 * cells * (len(paths) + 1))
        with ExitStack() as stack:
            files = []
            for kind, path in paths.items():
                target = stack.enter_context(replacing(path))
                draft = stack.enter_context(draft_beside(target))
                file = GeoTiff(path, draft, grid, self._headers.crs, kind, self._unit_of(kind))
                stack.callback(file.close)
                files.append((file, target))
            for done, images in enumerate(map_ahead(drawing.draw, windows)):
                progress(0.8 * done / len(windows), "drawing the rasters")
                for (file, _), image in zip(files, images, strict=True):
                    file.write(windows[done], image)
            for done, (file, target) in enumerate(files):
                progress(0.8 + 0.2 * done / len(files), f"writing {paths[self.kinds[done]]}")
                file.finish(target)
        for path in paths.values():  # a GIS keeps statistics and overviews of the old file there
            for suffix in (".aux.xml", ".ovr"):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
        progress(1, "done")
        return grid

    def _new_summary(self, resolution: float) -> Summary:
        from pointcarlo.rasters.grid import Spacing, check_resolution, check_size
        from pointcarlo.rasters.summary import Summary

        check_resolution(spacing := Spacing(resolution, self._headers.metres))
        width, height = self._headers.least_extent / resolution
        check_size(width, height, resolution)
        return Summary(spacing, len(fields_among(self.kinds)), self._needs_ground)

    def _checked_grid(self, summary: Summary) -> RasterGrid:
        from pointcarlo.rasters.grid import check_size

        grid, strays = summary.footprint.grid()
        if grid is None:
            raise ValueError("the files hold no points except noise and withheld ones")
        if self._needs_ground and not summary.has_ground:
            raise ValueError(
                "the files have no ground (class 2), which terrain and canopy need; label them "
                "with `pointcarlo predict` first, or choose other --kinds"
            )
        check_size(grid.shape[1], grid.shape[0], grid.spacing.resolution)
        if strays:
            log.warning(f"stray points far from the rest are left out: {strays:,} in all")
        for name in self._without_ground:
            log.warning("%s: it has no ground, so its terrain comes from the files around it", name)
        if CANOPY in self.kinds and not summary.has_plants:
            log.warning(
                "the files have no vegetation (classes 3 to 5), so the canopy is 0 everywhere; "
                "`pointcarlo predict` labels it"
            )
        return grid

    def _unit_of(self, kind: str) -> str:
        if kind == DENSITY:
            return "1/m2"
        unit = self._headers.height_unit if kind in KINDS else None
        return next(
            (n for size, n in _UNIT_NAMES.items() if abs((unit or 0) / size - 1) < 1e-7), ""
        )


def _as_codes(values: Any) -> Any:
    import numpy as np

    return np.where(np.abs(values) < 256, values, 0).astype(np.int32)


class _RasterSink(Sink):
    def __init__(self, rasters: Rasters) -> None:
        self._rasters = rasters

    def begin(self, site: Site) -> None:
        self._rasters.begin(site)

    def add(self, block: Block) -> None:
        self._rasters.add(block)
