import laspy
import pyproj
import pytest

from pointcarlo import io
from pointcarlo.io.chunks import read_chunks, read_corners
from pointcarlo.io.crs import same_crs
from pointcarlo.io.labels import write_labels
from tests.io import samples

FEET = pyproj.CRS(2263)


def with_prj(path, text=None, suffix=".prj"):
    path.with_suffix(suffix).write_text(text or FEET.to_wkt("WKT1_ESRI"))
    return path


@pytest.mark.parametrize("name", ["new.laz", "table.csv", "text.ply", "array.npy"])
def test_every_way_of_reading_finds_the_prj(tmp_path, name):
    path = with_prj(samples.make(name, tmp_path), suffix=".PRJ")
    for scan in (io.read(path), next(read_chunks(path, [], None)), read_corners(path, None)[0]):
        assert same_crs(scan.crs, FEET)
    assert io.read(path).notes == [f"its coordinate system is read from {path.stem}.PRJ"]


def test_a_files_own_system_wins_and_a_bad_prj_is_named(tmp_path):
    assert io.read(with_prj(samples.make("old.las", tmp_path))).crs.to_epsg() == 2154
    scan = io.read(with_prj(samples.make("new.las", tmp_path), "Projection STATEPLANE"))
    assert scan.crs is None
    assert "new.prj beside it cannot be understood" in scan.notes[0]


@pytest.mark.parametrize("suffix", ["laz", "copc.laz", "csv", "ply"])
def test_a_labelled_copy_keeps_the_system(tmp_path, suffix):
    output = tmp_path / "out" / f"b.{suffix}"
    write_labels(with_prj(samples.las(tmp_path / "a.laz")), output, [2] * 4)
    assert same_crs(io.read(output).crs, FEET)
    if suffix == "copc.laz":
        assert same_crs(laspy.read(output).header.parse_crs(), FEET)


def test_the_prj_of_another_file_is_not_replaced(tmp_path):
    path = with_prj(tmp_path / "a.csv")
    with pytest.raises(io.FileError, match=r"a\.prj beside it gives another"):
        io.write(path, io.Scan(samples.POINTS, crs=pyproj.CRS(2154)))
    assert [file.name for file in tmp_path.iterdir()] == ["a.prj"]
    assert "New_York" in path.with_suffix(".prj").read_text()
