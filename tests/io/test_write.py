import errno
import os

import laspy
import numpy as np
import pyproj
import pytest

from pointcarlo import io
from tests.io import samples

hypothesis = pytest.importorskip("hypothesis")
from hypothesis import strategies as st  # noqa: E402
from hypothesis.extra.numpy import arrays  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
seeded = hypothesis.settings(max_examples=30, derandomize=True, deadline=None, database=None)
NUMBER_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]


@st.composite
def scans(draw, coordinates, types):
    count = draw(st.integers(0, 6))
    names = draw(st.lists(st.sampled_from(["heat", "Tree_ID", "nx", "file"]), unique=True))
    # Text gives normals as float64, which holds no 64-bit integer.
    kinds = {name: st.sampled_from(NUMBER_TYPES if name == "nx" else types) for name in names}
    fields = {name: draw(arrays(draw(kind), count)) for name, kind in kinds.items()}
    if draw(st.booleans()):
        fields["classification"] = draw(arrays("u1", count))
    if count and (full := draw(st.sampled_from([0, 255, 65535]))):
        levels = draw(arrays("f4", (3, count), elements=st.integers(0, full)))
        levels[0, 0] = full
        fields |= zip(("red", "green", "blue"), levels / full, strict=True)
    return io.Scan(draw(arrays("f8", (count, 3), elements=coordinates)), fields)


def assert_same_fields(result, scan):
    for name, values in scan.fields.items():
        np.testing.assert_array_equal(result.fields[name].astype(values.dtype), values, name)


@pytest.mark.parametrize("suffix", ["ply", "npz", "csv", "tsv", "txt", "xyz"])
@seeded
@hypothesis.given(data=st.data())
def test_round_trip_is_exact(tmp_path_factory, suffix, data):
    types = NUMBER_TYPES + ([] if suffix == "ply" else ["i8", "u8"])
    scan = data.draw(scans(st.floats(), types))
    path = tmp_path_factory.getbasetemp() / f"round.{suffix}"
    io.write(path, scan)
    result = io.read(path)
    np.testing.assert_array_equal(result.points, scan.points)
    assert set(result.fields) == set(scan.fields)
    assert_same_fields(result, scan)


@pytest.mark.parametrize("suffix", ["las", "laz"])
@seeded
@hypothesis.given(scan=scans(st.integers(-(10**9), 10**9), [*NUMBER_TYPES, "i8", "u8"]))
def test_las_round_trip_keeps_millimetres(tmp_path_factory, suffix, scan):
    scan = io.Scan(scan.points / 1000 + [650_000, 6_860_000, 0], scan.fields)
    path = tmp_path_factory.getbasetemp() / f"round.{suffix}"
    io.write(path, scan)
    result = io.read(path)
    np.testing.assert_allclose(result.points, scan.points, rtol=0, atol=2 * np.spacing(8e6))
    assert_same_fields(result, scan)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt", "npz"])
@seeded
@hypothesis.given(st.lists(st.text(' ,;"#/\né1a', max_size=6), min_size=1, max_size=4))
def test_text_fields_round_trip(tmp_path_factory, suffix, texts):
    texts = [f"a{text}z" for text in texts] + [""]
    scan = io.Scan(np.ones((len(texts), 3)), {"my note, long": texts})
    path = tmp_path_factory.getbasetemp() / f"words.{suffix}"
    io.write(path, scan)
    assert io.read(path).fields["my note, long"].tolist() == texts


@pytest.mark.parametrize("point_format", [1, 3, 8])
def test_las_read_and_written_again_has_the_same_bytes(tmp_path, point_format):
    original = samples.las(tmp_path / "a.las", point_format=point_format, count=50)
    io.write(tmp_path / "b.laz", io.read(original))
    before, after = laspy.read(original), laspy.read(tmp_path / "b.laz")
    np.testing.assert_array_equal(after.xyz, before.xyz)
    assert after.points.array.tobytes() == before.points.array.tobytes()


@pytest.mark.parametrize("suffix", ["ply", "npz"])
def test_faces_and_crs_are_kept(tmp_path, suffix):
    trimesh = pytest.importorskip("trimesh")
    scan = io.Scan(samples.POINTS + 6860000.01, crs=pyproj.CRS(2154), faces=[[0, 1, 3]])
    io.write(tmp_path / f"a.{suffix}", scan)
    result = io.read(tmp_path / f"a.{suffix}")
    assert (result.faces.tolist(), result.crs) == ([[0, 1, 3]], scan.crs)
    if suffix == "ply":
        mesh = trimesh.load(tmp_path / "a.ply", process=False)
        np.testing.assert_array_equal(mesh.vertices, scan.points)


@pytest.mark.parametrize(
    ("name", "parts", "note", "kept_as"),
    [
        ("a.laz", {"fields": {"note": list("abcd")}}, "text in field 'note'", None),
        ("a.ply", {"fields": {"note": list("abcd")}}, "text in field 'note'", None),
        ("a.laz", {"fields": {"intensity": [0.5] * 4}}, "as 'source_", "source_intensity"),
        ("a.laz", {"fields": {"n" * 40: [1] * 4}}, "under that name", "n" * 27),
        ("a.ply", {"fields": {"Tree ID": [1] * 4}}, "as 'Tree_ID'", "Tree_ID"),
        ("a.npz", {"fields": {"points": [1] * 4}}, "as 'points_2'", "points_2"),
        ("a.ply", {"fields": {"time": [2**53 + 1] * 4}}, "rounded to float64", "time"),
        ("a.csv", {"fields": {"pair": np.ones((4, 2))}}, "as 2 fields", "pair_1"),
        ("a.csv", {"crs": pyproj.CRS(2154)}, "cannot hold the CRS", None),
        ("a.las", {"faces": [[0, 1, 3]]}, "cannot hold faces", None),
    ],
)
def test_what_a_format_cannot_hold_is_said(tmp_path, name, parts, note, kept_as):
    with pytest.warns(UserWarning, match=note):
        io.write(tmp_path / name, io.Scan(samples.POINTS, **parts))
    assert kept_as is None or kept_as in io.read(tmp_path / name).fields


def test_las_says_how_far_it_moves_points(tmp_path):
    points = np.random.default_rng(0).uniform(0, 1000, (100, 3))
    with pytest.warns(UserWarning, match="moves them by up to 5e-07"):
        io.write(tmp_path / "a.laz", io.Scan(points))
    np.testing.assert_allclose(io.read(tmp_path / "a.laz").points, points, rtol=0, atol=5e-7)


def test_text_never_becomes_a_spreadsheet_formula(tmp_path):
    scan = io.Scan([[-1, 2, 3]], {"=name": ["@SUM(A1)"]})
    with pytest.warns(UserWarning, match="formula"):
        io.write(tmp_path / "a.csv", scan)
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines == ['"x","y","z","\'=name"', '-1.0,2.0,3.0,"\'@SUM(A1)"']


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.ply").write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(io.FileError, match=r"a\.ply: no space left"):
        io.write(tmp_path / "a.ply", io.Scan(samples.POINTS))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_stray_at_the_origin_does_not_round_las_to_centimetres(tmp_path):
    points = np.array([[0, 0, 0], [650_000.123, 6_860_000.123, 5]])
    with pytest.warns(UserWarning, match="up to 0.001"):
        io.write(tmp_path / "a.las", io.Scan(points))
    np.testing.assert_allclose(io.read(tmp_path / "a.las").points, points, rtol=0, atol=0.00101)
