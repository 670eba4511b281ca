"""NPY, NPZ and HDF5."""

import numpy as np
import pytest

from pointcarlo import io
from tests.io import samples
from tests.io.samples import POINTS


def test_npy_table_with_columns_and_structured_npy(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[[1, 2, 3, 4], POINTS].astype(">f4"))
    np.save(tmp_path / "b.npy", np.rec.fromarrays([*POINTS.T, [1, 2, 3, 4]], names="X,Y,Z,Label"))
    for name in ("a.npy", "b.npy"):
        scan = io.read(tmp_path / name, columns="label,x,y,z")
        np.testing.assert_array_equal(scan.points, POINTS)
        assert scan.fields["label"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 100)), "save its transpose"),
        (np.zeros((100, 2)), r"shape \[100, 2\]"),
        (np.zeros(9), r"shape \[9\]"),
        (np.full((4, 3), "a"), "not one number per point"),
    ],
)
def test_arrays_that_are_not_points(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(io.FileError, match=cause):
        io.read(tmp_path / "a.npy")


def test_npz_fields_get_common_names(tmp_path):
    colours = np.full((4, 3), 255, np.uint8)
    np.savez(tmp_path / "a.npz", xyz=POINTS, normals=POINTS, colors=colours, labels=[[1]] * 4, v=2)
    scan = io.read(tmp_path / "a.npz")
    assert list(scan.fields) == ["nx", "ny", "nz", "red", "green", "blue", "label"]
    assert scan.fields["red"].tolist() == scan.fields["label"].tolist() == [1] * 4
    assert scan.notes == ["array 'v' does not have one value per point, so it is left out"]


def test_npz_with_an_array_for_each_axis(tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip("XYZ", POINTS.T, strict=True)))
    np.testing.assert_array_equal(io.read(tmp_path / "a.npz").points, POINTS)
    np.savez(tmp_path / "a.npz", first=POINTS, second=POINTS)
    with pytest.raises(io.FileError, match="its arrays are: first, second"):
        io.read(tmp_path / "a.npz")


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("an object was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Tripwire()] * 4)
    np.save(tmp_path / "a.npy", objects)
    with pytest.raises(io.FileError, match="pickled"):
        io.read(tmp_path / "a.npy")
    np.savez(tmp_path / "a.npz", points=POINTS, extra=objects)
    assert "pickled" in io.read(tmp_path / "a.npz").notes[0]


def test_modelnet40_layout(tmp_path):
    clouds = np.stack([POINTS, POINTS + 1])
    scan = io.read(samples.hdf5(tmp_path / "a.h5", data=clouds, normal=clouds, label=[[30], [7]]))
    np.testing.assert_array_equal(scan.points, clouds.reshape(8, 3))
    np.testing.assert_array_equal(scan.fields["nz"], scan.points[:, 2])
    assert scan.fields["label"].tolist() == [30] * 4 + [7] * 4
    assert scan.fields["cloud"].tolist() == [0] * 4 + [1] * 4


def test_hdf5_does_not_follow_links_to_other_files(tmp_path):
    h5py = pytest.importorskip("h5py")
    other = samples.hdf5(tmp_path / "other.h5", label=np.arange(4))
    with h5py.File(samples.hdf5(tmp_path / "a.h5", points=POINTS), "a") as file:
        file["label"] = h5py.ExternalLink(str(other), "label")
    scan = io.read(tmp_path / "a.h5")
    assert (scan.fields, scan.notes) == ({}, ["'label' is not a plain array and is left out"])
