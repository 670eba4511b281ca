"""Map coordinates, windows, sections, chosen classes, several files and rasters."""

import tracemalloc
from pathlib import Path

import numpy as np
import pyproj
import pytest

import pointcarlo as pc
from pointcarlo.io.formats.las import source
from pointcarlo.pictures import selection

ORIGIN = np.array([980_000.0, 190_000.0, 100.0])
FEET = pyproj.CRS(2263)


def site(side=100):
    """Level ground, with a roof 10 up whose middle is at 70, 20."""
    x, y = np.mgrid[0 : 100 : side * 1j, 0 : 100 : side * 1j].reshape(2, -1).round(2)
    is_roof = (np.abs(x - 70) < 5) & (np.abs(y - 20) < 5)
    classes = np.where(is_roof, 6, 2).astype(np.uint8)
    return pc.io.Scan(np.c_[x, y, 10.0 * is_roof] + ORIGIN, {"classification": classes}, FEET)


def part(scan, rows, crs=FEET):
    return pc.io.Scan(scan.points[rows], {n: v[rows] for n, v in scan.fields.items()}, crs)


def place(*offsets):
    return ",".join(map(str, np.add(offsets, np.tile(ORIGIN[:2], 2))))


def read_off(figure, mask):
    """The coordinates of the middle of a mask of pixels, as a user reads them from the axes."""
    axes, (row, column) = figure.axes[0], np.argwhere(mask).mean(axis=0) + 0.5
    found = []
    for axis, pixels in ((axes.xaxis, column), (axes.yaxis, len(mask) - row)):
        values = [float(label.get_text().split()[0]) for label in axis.get_ticklabels()]
        found.append(np.polyval(np.polyfit(axis.get_ticklocs(), values, 1), pixels / figure.dpi))
    return np.array(found)


def is_red(figure):
    return figure.pixels[..., 0] > 1.6 * figure.pixels[..., 1]


@pytest.mark.parametrize("flags", ["", "--turn 180", f"--window {place(90, 0, 50, 30)}"])
def test_the_axes_have_the_files_coordinates(view, flags):
    figure = view(site(), flags)
    assert read_off(figure, is_red(figure)) - ORIGIN[:2] == pytest.approx([70, 20], abs=0.7)
    assert {"x (US ft)", "y (US ft)"} <= set(figure.words)


def test_an_edge_that_runs_along_no_axis_has_no_coordinates(view):
    axes = view(site(), "--tilt 50").axes[0]
    assert (len(axes.get_xticks()) > 0, len(axes.get_yticks())) == (True, 0)


def test_a_window_counts_only_its_points(view):
    words = view(site(), f"--window {place(60, 10, 80, 30)}").words
    assert {"400 points in the window", "6 building (25.0%)"} <= set(words)


@pytest.mark.parametrize(
    ("line", "distance"), [((0, 20, 100, 20), 70), ((100, 20, 0, 20), 30), ((40, 60, 85, 0), 50)]
)
def test_a_section_runs_from_its_start_and_shows_the_height(view, line, distance):
    figure = view(site(), f"--section {place(*line)} --width 3")
    assert read_off(figure, is_red(figure)) == pytest.approx([distance, 110], abs=0.8)
    first = figure.axes[0].get_xticklabels()[0].get_text().split()
    assert list(map(float, first)) == [0, *(ORIGIN[:2] + line[:2])]


def test_a_section_holds_its_width_and_any_spike(view):
    scan = site()
    scan.points[np.argmin(np.abs(scan.points - ORIGIN - [10, 20, 0]).sum(axis=1)), 2] += 200
    words = view(scan, f"--section {place(0, 20, 20, 20)} --width 4").words
    assert "80 points in a section 4 US ft wide" in words
    assert "z (US ft), stretched 10 times" in view(None, f"--section {place(0, 60, 90, 60)}").words


def test_only_the_chosen_classes_are_drawn(view):
    figure = view(site(), "--classes 6 --color class")
    assert {"100 points of class 6", "6 building (100.0%)"} <= set(figure.words)
    assert "9,900 points of class 1" in view(None, "--classes 1 --merge 2=1").words


def test_several_files_in_chunks_give_the_picture_of_one(view, monkeypatch):
    scan = site()
    scan.points[0] = 0
    whole = view(scan, "--tilt 40")
    monkeypatch.setattr(source, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(selection, "_MOST_CACHED_POINTS", 0)
    for name, rows in {"a.laz": slice(6000), "deep/b.ply": slice(6000, None)}.items():
        pc.io.write(f"survey/{name}", part(scan, rows))
    figure = view(None, "--tilt 40", name="survey")
    assert set(figure.words) ^ set(whole.words) == {
        "2 files: classification",
        "a.npz: classification",
    }
    assert "10,000 points; 1 far from the rest left out" in figure.words
    assert np.abs(figure.pixels - whole.pixels.astype(int)).mean() < 0.1


def test_each_file_is_compared_with_the_reference_of_its_name(view, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 30_000)
    truth, labelled = site(), site()
    labelled.fields["classification"][:] = 2
    for name, rows in {"a": slice(7000), "b": slice(7000, None)}.items():
        pc.io.write(f"ours/{name}.laz", part(labelled, rows))
        pc.io.write(f"truth/{name}.ply", part(truth, rows))
    assert "6 building as 2 ground (1.0%)" in view(None, "--reference truth", name="ours").words
    Path("truth/b.ply").unlink()
    assert "b.laz: truth does not hold" in view(None, "--reference truth", name="ours")


def test_memory_does_not_grow_with_the_survey(view, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 300_000)
    monkeypatch.setattr(selection, "_MOST_CACHED_POINTS", 20_000)
    monkeypatch.setattr("pointcarlo.pictures.statistics._SAMPLE_ROWS", 5000)
    view(site(20), name="small.las")
    pc.io.write("large.las", site(1000))
    tracemalloc.start()
    try:
        assert "1,000,000 points" in view(None, name="large.las").words
        assert tracemalloc.get_traced_memory()[1] < 16e6  # The coordinates alone take 24 MB.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--window 0,0,5,5", "holds no point; x runs from 980000 to 980100, and y from 190000"),
        ("--window 1,2,3", "four numbers"),
        ("--window 1,2,nan,4", "four numbers"),
        ("--window 1,2,1,4", "no area"),
        ("--section 1,2,1,2", "no length"),
        ("--section 1,2,3,4 --width 0", "positive"),
        ("--section 1,2,3,4 --tilt 5", "cannot be combined"),
        ("--width 3", "applies to a --section"),
        ("--classes 9", "no point of these --classes"),
        ("other.npz", "other.npz: its coordinate system"),
        ("other.tif", "drawn alone"),
    ],
)
def test_a_mistake_is_named(view, flags, cause):
    pc.io.write("other.npz", part(site(5), slice(None), pyproj.CRS(2154)))
    assert cause in view(site(5), flags)


def write_raster(kind, values, south_up=False):
    """The cells are 2 wide, and the first row of `values` is the northern one."""
    rasterio = pytest.importorskip("rasterio")
    height, width = values.shape
    step, edge = (2, ORIGIN[1]) if south_up else (-2, ORIGIN[1] + 2 * height)
    grid = rasterio.Affine(2, 0, ORIGIN[0], 0, step, edge)
    with rasterio.open(
        "a.tif", "w", "GTiff", width, height, 1, FEET, grid, "float32", -9999
    ) as tif:
        tif.write(values[::-1] if south_up else values, 1)
        tif.set_band_description(1, kind)


@pytest.mark.parametrize("south_up", [False, True])
@pytest.mark.parametrize("flags", ["", f"--window {place(50, 0, 120, 30)}"])
def test_a_spike_in_a_terrain_is_dark_and_in_its_place(view, flags, south_up):
    heights = np.full((40, 50), 100.0)
    heights[30, 35] += 8
    write_raster("terrain", heights, south_up)
    figure = view(None, flags, name="a.tif")
    is_dark = figure.pixels.mean(axis=2) < 60
    assert read_off(figure, is_dark) - ORIGIN[:2] == pytest.approx([71, 19], abs=1)


def test_a_terrain_is_lit_from_the_north_west_and_other_kinds_are_not_lit(view):
    rows, columns = np.mgrid[-20:21, -20:21]
    hill = 100 - np.hypot(rows, columns)
    hill[:3, :3] = -9999
    write_raster("terrain", hill)
    figure = view(None, name="a.tif")
    assert figure.pixels[50, 50].mean() > 1.5 * figure.pixels[149, 149].mean()
    assert figure.pixels[5, 5].tolist() == [255] * 3
    assert figure.axes[1].get_ylim()[0] > 70
    write_raster("canopy", hill)
    figure = view(None, name="a.tif")
    assert figure.pixels[50, 50].tolist() == figure.pixels[149, 149].tolist()
    assert "a.tif: canopy" in figure.words


def test_a_section_of_a_raster_is_its_profile(view):
    heights = np.full((40, 50), -9999.0)
    heights[30, 30:40] = 112
    write_raster("terrain", heights)
    figure = view(None, f"--section {place(-20, 19, 100, 19)}", name="a.tif")
    assert read_off(figure, (figure.pixels < 255).any(axis=2)) == pytest.approx([90, 112], abs=0.8)


def test_a_mistake_with_a_raster_is_named(view):
    write_raster("terrain", np.ones((4, 4)))
    assert "holds no cell with a value; x runs" in view(None, "--window 0,0,1,1", name="a.tif")
    assert "not to a raster" in view(None, "--classes 2", name="a.tif")
    assert "no such file" in view(None, name="b.tif")
    Path("a.tif").write_text("Dear reader")
    assert "is not a GeoTIFF" in view(None, name="a.tif")
