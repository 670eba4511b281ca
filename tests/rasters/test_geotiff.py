import numpy as np
import rasterio

from pointcarlo.rasters.geotiff import GeoTiff, draft_beside
from pointcarlo.rasters.grid import RasterGrid, Spacing


def test_the_overviews_of_a_corridor_lie_where_its_cells_do(tmp_path):
    """Each cell holds its own x. The sides are odd, so the overviews' cells do not nest."""
    spacing, side, path = Spacing(1.0, np.ones(3)), 2049, tmp_path / "x.tif"
    with draft_beside(path) as draft:
        grid = RasterGrid(spacing, np.zeros(2, int), np.full(2, side))
        file = GeoTiff(path, draft, grid, None, "x", "")
        for start in range(0, 2048, 512):
            first = np.array([start, side - start - 512])
            image = np.tile(np.arange(512, dtype=np.float32) + start + 0.5, (512, 1))
            file.write(RasterGrid(spacing, first, first + 512), image)
        file.finish(path)
    assert list(tmp_path.iterdir()) == [path]
    with rasterio.open(path) as raster:
        assert raster.overviews(1) == [2, 4, 8]
    for level in range(3):
        with rasterio.open(path, overview_level=level) as overview:
            values, cell = overview.read(1, masked=True), overview.res[0]
        assert not values.mask.diagonal().any()
        assert 0.25 <= 1 - values.mask.mean() < 0.26
        assert np.abs(values - (np.arange(len(values)) + 0.5) * cell).max() < cell
