import pickle
import subprocess
import sys

import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.catalogue.inputs import point_files
from tests.io import samples


@pytest.mark.parametrize("name", samples.MAKERS)
def test_order_and_duplicates_are_kept_whatever_the_letter_case(name, tmp_path):
    path = samples.make(name, tmp_path).rename(tmp_path / f"é {name.upper()}")
    points = io.read(path).points
    assert points.dtype == np.float64
    expected = samples.POINTS[:3] if "stl" in name else samples.POINTS
    np.testing.assert_allclose(points, np.tile(expected, (10 if "pcd" in name else 1, 1)), 1e-14)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.laz", b"", "the file is empty"),
        ("a.docx", b"text", "extension is not one that can be read"),
        ("a.las", samples.ply("ascii"), "holds PLY data.*rename it to .ply"),
        ("a.txt", b"OFF\n3 1 0\n0 0 0\n", "holds OFF data"),
        ("a.csv", b"PK\x03\x04rest", "workbook"),
        ("a.laz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.las", b"<html>Not found</html>", "not LAS"),
        ("a.ply", b"<html>Not found</html>", "not PLY"),
        ("a.obj", b"<html>Not found</html>", "not OBJ"),
    ],
)
def test_a_misnamed_file_is_named_with_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(io.FileError, match=f"{name}: .*{cause}"):
        io.read(tmp_path / name)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(io.FileError, match="no such file") as raised:
        io.read(tmp_path / "a.laz")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(io.FileError, match="folder"):
        io.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [("a.pcd", "pypcd4", "pcd"), ("a.e57", "pye57", "e57"), ("a.h5", "h5py", "hdf5")],
)
def test_a_missing_extra_gives_the_install_command(name, library, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"pointcarlo.io.formats.{extra}", raising=False)
    (tmp_path / name).write_bytes(b"data")
    with pytest.raises(ImportError, match=rf"{name}: .*pip install {library}$"):
        io.read(tmp_path / name)


def test_clouds_in_laz_and_ply_load_no_other_library(tmp_path):
    script = (
        "import sys; from pointcarlo import io\n"
        "io.write(sys.argv[2], io.read(sys.argv[1])); io.read(sys.argv[2])\n"
        "print([m for m in ('torch', 'trimesh', 'h5py', 'pye57', 'pypcd4') if m in sys.modules])"
    )
    command = [sys.executable, "-c", script, samples.las(tmp_path / "a.laz"), tmp_path / "b.ply"]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_a_folder_stands_for_its_point_files(tmp_path):
    (tmp_path / "deep").mkdir()
    wanted = ["B.LAZ", "deep/a.ply", "empty.txt", "rows.txt"]
    for name in (*wanted, "._B.LAZ", "photo.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "rows.txt").write_text(samples.ROWS)
    (tmp_path / "README.txt").write_text("Flown in 2024.\n")
    assert point_files(tmp_path) == [tmp_path / name for name in wanted]
    (tmp_path / "none").mkdir()
    with pytest.raises(io.FileError, match="holds no point files"):
        point_files(tmp_path / "none")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": np.zeros((3, 2))}, "points must have shape"),
        ({"points": np.zeros((3, 3)), "fields": {"a": [1, 2]}}, "field 'a'"),
        ({"points": np.zeros((3, 3)), "faces": [[0, 1, 3]]}, "a face refers"),
    ],
)
def test_a_scan_checks_its_parts(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        io.Scan(**arguments)
