import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from pointcarlo import io
from tests.io import samples

# Nothing in these says how many points there should be.
UNCOUNTED = ("mesh.obj", "table.csv", "table.xyz", "kitti.bin")
BILLION = 10**9


def outcome(path, content):
    """The scan, or None for a refusal, which must be one line that names the file."""
    path.unlink()  # some file systems wait for the disk when a file is overwritten
    path.write_bytes(content)
    try:
        return io.read(path)
    except io.FileError as error:
        message = str(error)
    assert message.startswith(f"{path}: ")
    assert message.isprintable()
    return None


@pytest.mark.parametrize("name", samples.MAKERS)
def test_a_cut_file_is_never_taken_for_a_shorter_one(name, tmp_path):
    path = samples.make(name, tmp_path)
    content, count = path.read_bytes(), len(io.read(path))
    for size in np.unique(np.linspace(0, len(content) - 1, 60).astype(int)):
        scan = outcome(path, content[:size])
        assert scan is None or len(scan) == count or name in UNCOUNTED


@pytest.mark.parametrize("name", samples.MAKERS)
def test_changed_bytes_give_a_scan_or_our_error(name, tmp_path, capfd):
    path = samples.make(name, tmp_path)
    content, rng = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    for trial in range(120):
        damaged = content.copy()
        places = rng.integers(len(content) if trial % 2 else min(len(content), 400), size=2)
        damaged[places] = rng.choice([0, 255, 128, ord("9"), rng.integers(256)], size=2)
        scan = outcome(path, damaged.tobytes())
        assert scan is None or scan.points.shape == (len(scan), 3)
    assert capfd.readouterr().err == ""


def replacing(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new))


def many_chunks(path):
    (start,) = struct.unpack_from("<I", path.read_bytes(), 96)
    (table,) = struct.unpack_from("<Q", path.read_bytes(), start)
    samples.patch(path, table + 4, "<I", BILLION)


def long_npy(path):
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (BILLION, 3)}
        np.lib.format.write_array_header_1_0(file, header)


def long_npz(path):
    long_npy(path)
    member = path.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("points.npy", member)


def unwritten_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("data", (BILLION, 3), "f4", chunks=True)


@pytest.mark.parametrize(
    ("name", "exaggerate"),
    [
        ("old.las", lambda path: samples.patch(path, 107, "<I", BILLION)),
        ("old.las", lambda path: samples.patch(path, 100, "<I", BILLION)),
        ("new.las", lambda path: samples.patch(path, 243, "<I", BILLION)),
        ("old.laz", lambda path: samples.patch(path, 107, "<I", BILLION)),
        ("new.laz", lambda path: samples.patch(path, 247, "<Q", BILLION)),
        ("new.laz", many_chunks),
        ("text.ply", replacing(b"vertex 4", b"vertex 1000000000")),
        ("little.ply", replacing(b"vertex 4", b"vertex 1000000000")),
        ("little.ply", replacing(b"face 2", b"face 1000000000")),
        ("text.pcd", replacing(b" 40\n", b" 1000000000\n")),
        ("binary.pcd", replacing(b" 40\n", b" 1000000000\n")),
        ("compressed.pcd", replacing(b" 40\n", b" 1000000000\n")),
        ("scan.e57", lambda path: samples.patch(path, 16, "<Q", BILLION)),
        ("mesh.off", replacing(b"4 1 0", b"1000000000 1 0")),
        ("binary.stl", lambda path: samples.patch(path, 80, "<I", BILLION)),
        ("table.pts", replacing(b"4\n", b"1000000000\n")),
        ("array.npy", long_npy),
        ("arrays.npz", long_npz),
        ("shapes.h5", unwritten_hdf5),
    ],
)
def test_a_billion_claimed_is_refused_without_allocating(name, exaggerate, tmp_path):
    path = samples.make(name, tmp_path)
    io.read(path)
    exaggerate(path)
    tracemalloc.start()
    try:
        with pytest.raises(io.FileError, match=r"[13],?000,?000,?000"):
            io.read(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", samples.MAKERS)
def test_the_limit_on_points_holds_for_every_format(name, tmp_path, monkeypatch):
    path = samples.make(name, tmp_path)
    monkeypatch.setattr("pointcarlo.io.limits.MAX_POINTS", 2)
    with pytest.raises(io.FileError, match="at most 2 can be read at once"):
        io.read(path)
