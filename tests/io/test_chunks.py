import laspy
import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.chunks import read_chunks, read_corners
from pointcarlo.io.formats.las import source
from pointcarlo.io.strays import typical_point
from tests.io import samples


@pytest.mark.parametrize("brightest", [255, 65535])
def test_chunks_add_up_to_the_file_even_where_one_is_dark(tmp_path, monkeypatch, brightest):
    levels = np.r_[np.arange(99), brightest].astype(np.uint16)
    path = samples.las(tmp_path / "a.las", point_format=7, count=100)
    start = path.stat().st_size - 100 * 36
    for row, level in enumerate(levels):
        samples.patch(path, start + 36 * row + 30, "<3H", level, 0, 1)
    whole = io.read(path)
    monkeypatch.setattr(source, "CHUNK_BYTES", 1000)
    first, *chunks = read_chunks(path, ["red", "return_number"], None)
    assert first.fields.keys() == whole.fields.keys()
    assert len(chunks) == 4
    np.testing.assert_array_equal(np.concatenate([c.points for c in chunks]), whole.points)
    for name in ("red", "return_number"):
        joined = np.concatenate([chunk.fields[name] for chunk in chunks])
        np.testing.assert_array_equal(joined, whole.fields[name], strict=True)


@pytest.mark.parametrize("point_format", [0, 3, 6, 8])
@pytest.mark.parametrize("name", ["number_of_returns", "classification", "intensity", "withheld"])
def test_a_field_is_whole_where_the_others_are_not_decoded(tmp_path, point_format, name):
    path = samples.las(tmp_path / "a.laz", point_format=point_format, count=100)
    _, chunk = read_chunks(path, [name], None)
    np.testing.assert_array_equal(chunk.points, io.read(path).points)
    np.testing.assert_array_equal(chunk.fields[name], io.read(path).fields[name])


@pytest.mark.parametrize("point_format", [6, 7, 8])
def test_colour_is_whole_in_standard_and_in_extra_fields(tmp_path, point_format):
    names = ["red", "green", "blue"]
    extra = [laspy.ExtraBytesParams(name, "u2") for name in names if point_format == 6]
    path = samples.las(tmp_path / "a.laz", point_format=point_format, count=100, extra=extra)
    _, chunk = read_chunks(path, names, None)
    np.testing.assert_equal(chunk.fields, {name: io.read(path).fields[name] for name in names})


@pytest.mark.parametrize("bounds", [None, 0.0, np.nan])
def test_corners_do_not_believe_a_wrong_header(tmp_path, bounds):
    path = samples.las(tmp_path / "a.laz")
    if bounds is not None:
        samples.patch(path, 179, "<6d", *[bounds] * 6)
    expected = [samples.POINTS.min(axis=0), samples.POINTS.max(axis=0)]
    np.testing.assert_allclose(read_corners(path, None)[0].points, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["a.laz", "a.ply"])
@pytest.mark.parametrize(("stray", "count"), [([0, 0, 0], 1), ([0, 0, 0], 60), ([9e5, 1, 5], 2)])
def test_strays_decide_neither_the_corners_nor_the_typical_point(tmp_path, name, stray, count):
    points = np.random.default_rng(0).integers(0, 100, (99, 3)) + np.array([6e5, 6e6, 0])
    io.write(tmp_path / name, scan := io.Scan(np.r_[[stray] * count, points]))
    corners, total = read_corners(tmp_path / name, None)
    assert (corners.points.tolist(), total) == ([[*points.min(0)], [*points.max(0)]], 99 + count)
    assert typical_point(scan.points) == pytest.approx(np.median(points, axis=0), abs=3)


def test_a_long_corridor_keeps_its_ends(tmp_path):
    points = np.linspace([0, 0, 0], [300_000, 200_000, 0], 101)
    io.write(tmp_path / "a.laz", io.Scan(points))
    assert read_corners(tmp_path / "a.laz", None)[0].points.tolist() == points[[0, -1]].tolist()
