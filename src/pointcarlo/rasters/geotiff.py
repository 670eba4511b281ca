"""Writing Cloud-Optimised GeoTIFFs from windows, through rasterio.

GDAL makes that layout only by copying. So the windows go to a plain tiled file first, in which
tiles without data take no room.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pointcarlo.io import FileError
from pointcarlo.io.errors import wrap_errors
from pointcarlo.kernels.cpu import Array
from pointcarlo.rasters.drawing import WINDOW
from pointcarlo.rasters.grid import Grid
from pointcarlo.threads import usable_cores

if TYPE_CHECKING:
    from pyproj import CRS

NO_DATA = -9999.0
_CACHE_BYTES = 1 << 26
_FAILURE = "it cannot be written; the disk may be full"


def import_rasterio() -> Any:
    try:
        import rasterio.shutil
    except ModuleNotFoundError as error:
        raise ImportError("writing rasters needs rasterio: pip install rasterio") from error
    return rasterio


class GeoTiff:
    """One float32 band for `path`. It is put together in `draft`, which `close` removes."""

    def __init__(
        self, path: Path, draft: Path, grid: Grid, crs: "CRS | None", kind: str, unit: str
    ) -> None:
        self._rasterio = rasterio = import_rasterio()
        self._path, self._draft, self._grid = path, draft, grid
        self._checksums: list[tuple[Any, int]] = []
        (west, _, _, north), side = grid.bounds, grid.spacing.resolution
        with self._gdal():
            self._file = rasterio.open(
                draft,
                "w",
                driver="GTiff",
                height=grid.shape[0],
                width=grid.shape[1],
                count=1,
                dtype="float32",
                nodata=NO_DATA,
                crs=crs.to_wkt() if crs else None,
                transform=rasterio.Affine(side, 0, west, 0, -side, north),
                tiled=True,
                blockxsize=WINDOW,
                blockysize=WINDOW,
                sparse_ok=True,
                bigtiff="yes",
            )
            self._file.descriptions, self._file.units = [kind], [unit]

    def write(self, window: Grid, image: Array) -> None:
        """The image's rows run north, and it has NaN for no data."""
        if (is_empty := np.isnan(image)).all():
            return
        values = np.ascontiguousarray(np.where(is_empty, np.float32(NO_DATA), image)[::-1])
        offsets = window.first[0] - self._grid.first[0], self._grid.stop[1] - window.stop[1]
        place = self._rasterio.windows.Window(*map(int, offsets), *values.shape[::-1])
        self._checksums.append((place, zlib.crc32(values.data)))
        with self._gdal():
            self._file.write(values[None], window=place)

    def finish(self, target: Path) -> None:
        """Writes the final layout, and reads it back: GDAL only logs some failures to write."""
        with self._gdal():
            self._file.close()
            self._rasterio.shutil.copy(
                self._draft,
                target,
                driver="COG",
                compress="deflate",
                level=1,
                predictor="yes",
                overview_resampling="average",
                sparse_ok=True,
                bigtiff="if_safer",
                num_threads=usable_cores(),
            )
            with self._rasterio.open(target) as written:
                for place, checksum in self._checksums:
                    if zlib.crc32(written.read(1, window=place).data) != checksum:
                        raise FileError(self._path, _FAILURE)
        self.close()

    def close(self) -> None:
        with suppress(FileError), self._gdal():
            self._file.close()
        self._draft.unlink(missing_ok=True)

    @contextmanager
    def _gdal(self) -> Iterator[None]:
        # By default, GDAL takes 5% of the machine's memory, and may leave files beside ours.
        settings = self._rasterio.Env(
            GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False, COG_TMP_COMPRESSION="NONE"
        )
        with wrap_errors(self._path, _FAILURE), settings:
            yield
