"""Writing Cloud-Optimised GeoTIFFs from windows, through rasterio.

GDAL makes that layout only by copying. So the windows go to a plain tiled file first, in which
tiles without data take no room.
"""

import glob
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pointcarlo.io import FileError
from pointcarlo.io.crs import CrsParts
from pointcarlo.io.errors import wrap_errors
from pointcarlo.kernels.cpu import Array
from pointcarlo.rasters.drawing import WINDOW
from pointcarlo.rasters.grid import RasterGrid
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


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """Yields a name for the draft of this temporary file, and removes the draft at the end."""
    draft = target.with_suffix(".draft.part")
    try:
        yield draft
    finally:
        _remove(draft)


def _storable(crs: "CRS | None") -> str | None:
    """Returns the WKT of the part that GeoTIFF can hold. The band has the heights' unit anyway.

    GDAL would read back a vertical system without an EPSG code as another one, in metres, and a
    projected one with three axes as none.
    """
    horizontal, vertical = CrsParts.of(crs)
    if horizontal is None:
        return None
    horizontal = horizontal if len(horizontal.axis_info) == 2 else horizontal.to_2d()
    vertical = vertical.source_crs if vertical and vertical.is_bound else vertical
    code = vertical.to_epsg() if vertical else None
    joined = CrsParts(horizontal, horizontal.from_epsg(code) if code else None).joined()
    return (joined or horizontal).to_wkt()


def _remove(draft: Path) -> None:
    for file in draft.parent.glob(f"{glob.escape(draft.name)}*"):  # with its overviews
        file.unlink()


class GeoTiff:
    """One float32 band for `path`. It is put together in `draft`."""

    def __init__(
        self, path: Path, draft: Path, grid: RasterGrid, crs: "CRS | None", kind: str, unit: str
    ) -> None:
        self._rasterio = import_rasterio()
        self._path, self._draft, self._grid = path, draft, grid
        (west, _, _, north), side = grid.bounds, grid.spacing.resolution
        self._checksums: list[tuple[Any, int]] = []
        self._transform = self._rasterio.Affine(side, 0, west, 0, -side, north)
        with self._gdal():
            self._file = self._create(draft, grid.shape, _storable(crs))
            self._file.descriptions, self._file.units = [kind], [unit]

    def write(self, window: RasterGrid, image: Array) -> None:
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
            self._add_overviews()
            self._rasterio.shutil.copy(
                self._draft,
                target,
                driver="COG",
                compress="deflate",
                level=1,
                predictor="yes",
                sparse_ok=True,
                bigtiff="if_safer",
                num_threads=usable_cores(),
            )
            with self._rasterio.open(target) as written:
                for place, checksum in self._checksums:
                    if zlib.crc32(written.read(1, window=place).data) != checksum:
                        raise FileError(self._path, _FAILURE)
        _remove(self._draft)

    def close(self) -> None:
        with suppress(FileError), self._gdal():
            self._file.close()

    def _create(self, path: Path, shape: tuple[int, int], crs: str | None = None) -> Any:
        return self._rasterio.open(
            path,
            "w",
            driver="GTiff",
            height=shape[0],
            width=shape[1],
            count=1,
            dtype="float32",
            nodata=NO_DATA,
            crs=crs,
            transform=self._transform,
            tiled=True,
            blockxsize=WINDOW,
            blockysize=WINDOW,
            sparse_ok=True,
            bigtiff="yes",
        )

    def _add_overviews(self) -> None:
        """GDAL would average the empty tiles too, which are nearly all of a corridor's.

        It takes FILE.ovr for the next overview of FILE.
        """
        rasterio, path, shape = self._rasterio, self._draft, self._grid.shape
        tiles = {(at.row_off // WINDOW, at.col_off // WINDOW) for at, _ in self._checksums}
        while max(shape) > WINDOW:
            smaller = (shape[0] + 1) // 2, (shape[1] + 1) // 2
            down, across = np.divide(shape, smaller)
            # Where a side is odd, a cell's place shifts by up to one, perhaps into the next tile.
            tiles = {
                ((row + i) // 2, (column + j) // 2)
                for row, column in tiles
                for i, j in product((0, 1), repeat=2)
                if (row + i) // 2 * WINDOW < smaller[0] and (column + j) // 2 * WINDOW < smaller[1]
            }
            with (
                rasterio.open(path) as source,
                self._create(Path(f"{path}.ovr"), smaller) as target,
            ):
                for tile in sorted(tiles):
                    at = target.block_window(1, *tile)
                    area = np.multiply(at.flatten(), [across, down, across, down])
                    values = source.read(
                        window=rasterio.windows.Window(*area),
                        out_shape=(1, at.height, at.width),
                        resampling=rasterio.enums.Resampling.average,
                    )
                    if (values == NO_DATA).all():
                        tiles.remove(tile)
                    else:
                        target.write(values, window=at)
            path, shape = Path(f"{path}.ovr"), smaller

    @contextmanager
    def _gdal(self) -> Iterator[None]:
        # By default, GDAL takes 5% of the machine's memory, and may leave files beside ours.
        settings = self._rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False)
        with wrap_errors(self._path, _FAILURE), settings:
            yield
