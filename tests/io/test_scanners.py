"""PCD, E57 and KITTI."""

import numpy as np
import pytest

from pointcarlo import io
from tests.io import samples


@pytest.mark.parametrize(("red", "blue"), [("4294901760", "255"), ("2.3418052e-38", "3.5733e-43")])
def test_organised_pcd_keeps_nan_rows_and_unpacks_colour(tmp_path, red, blue):
    pytest.importorskip("pypcd4")
    path = tmp_path / "a.pcd"
    path.write_text(
        "VERSION .5\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 1\nHEIGHT 2\nPOINTS 2\n"
        f"DATA ascii\nnan nan nan {red} \n1\t2\t3\t{blue}\n"
    )
    scan = io.read(path)
    np.testing.assert_array_equal(scan.points, [[np.nan] * 3, [1, 2, 3]])
    assert (scan.fields["red"].tolist(), scan.fields["blue"].tolist()) == ([1, 0], [0, 1])


def test_pcd_padding_is_dropped_and_counted_fields_stay_whole(tmp_path):
    pytest.importorskip("pypcd4")
    header = (
        "FIELDS x y z _ shape _\nSIZE 4 4 4 1 4 1\nTYPE F F F U F U\nCOUNT 1 1 1 4 2 4\n"
        "WIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA binary\n"
    )
    (tmp_path / "a.pcd").write_bytes(header.encode() + np.arange(7, dtype="<f4").tobytes())
    fields = io.read(tmp_path / "a.pcd").fields
    assert {name: values.tolist() for name, values in fields.items()} == {"shape": [[4, 5]]}


def test_e57_scans_are_moved_by_their_poses(tmp_path):
    quarter_turn = {
        "rotation": np.sqrt([0.5, 0, 0, 0.5]),
        "translation": np.array([65e4, 686e4, 1]),
    }
    scan = io.read(samples.e57(tmp_path / "a.e57", scans=[{}, quarter_turn]))
    x, y, z = samples.POINTS.T
    expected = np.r_[samples.POINTS, np.c_[65e4 - y, 686e4 + x, z + 1]]
    np.testing.assert_allclose(scan.points, expected, rtol=0, atol=1e-8)
    assert scan.fields["scan"].tolist() == [0] * 4 + [1] * 4


def test_e57_invalid_points_stay_as_nan_rows(tmp_path):
    colour = dict.fromkeys(("colorRed", "colorGreen", "colorBlue"), np.uint8([0, 51, 0, 255]))
    path = samples.e57(tmp_path / "a.e57", cartesianInvalidState=np.int8([0, 2, 0, 0]), **colour)
    scan = io.read(path)
    assert np.isnan(scan.points).all(axis=1).tolist() == [False, True, False, False]
    np.testing.assert_array_equal(scan.fields["red"], np.float32([0, 0.2, 0, 1]))


def test_e57_spherical_scan_with_normals_and_16_bit_colour(tmp_path):
    pye57 = pytest.importorskip("pye57")
    lib = pye57.libe57
    values = {"sphericalRange": 2, "sphericalAzimuth": np.pi / 2, "sphericalElevation": 0}
    values |= {"nor:normalX": 1, "nor:normalY": 0, "nor:normalZ": 0}
    values |= {"colorRed": 65535, "colorGreen": 13107, "colorBlue": 0}
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        image = file.image_file
        image.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")
        scan, pose, rotation, prototype = (lib.StructureNode(image) for _ in range(4))
        for name, part in zip("zyxw", (1.0, 0.0, 0.0, 0.0), strict=True):  # a half turn about z
            rotation.set(name, lib.FloatNode(image, part))
        pose.set("rotation", rotation)
        scan.set("pose", pose)
        arrays = {name: np.array([value], float) for name, value in values.items()}
        for name in values:
            prototype.set(name, lib.FloatNode(image, 0.0))
        points = lib.CompressedVectorNode(image, prototype, lib.VectorNode(image, True))
        scan.set("points", points)
        file.data3d.append(scan)
        buffers = lib.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffers.append(lib.SourceDestBuffer(image, name, array, 1, True, True))
        writer = points.writer(buffers)
        writer.write(1)
        writer.close()
    result = io.read(tmp_path / "a.e57")
    np.testing.assert_allclose(result.points, [[0, -2, 0]], atol=1e-15)
    assert (result.fields["nx"][0], result.fields["green"][0]) == (-1, np.float32(0.2))


@pytest.mark.parametrize("folder", ["velodyne", "labels"])
def test_kitti_finds_its_labels(tmp_path, folder):
    for name in ("velodyne", "labels"):
        (tmp_path / name).mkdir()
    path = samples.make("kitti.bin", tmp_path / "velodyne")
    labels = np.array([40, 10 + (7 << 16), 0, 252], "<u4")
    labels.tofile(tmp_path / folder / "kitti.label")
    scan = io.read(path)
    assert scan.fields["label"].tolist() == [40, 10, 0, 252]
    assert scan.fields["instance"].tolist() == [0, 7, 0, 0]
    labels[:3].tofile(tmp_path / folder / "kitti.label")
    with pytest.raises(io.FileError, match=r"4 points but .* has 3 labels"):
        io.read(path)


def test_another_bin_layout_needs_its_columns(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 5)).astype("<f4")
    for content in (rows.tobytes(), rows.astype("<f8").tobytes(), b"1.5 2.5 3.5 4.5\n"):
        (tmp_path / "a.bin").write_bytes(content)
        with pytest.raises(io.FileError, match=r"not KITTI.*--columns"):
            io.read(tmp_path / "a.bin")
    rows.tofile(tmp_path / "a.bin")
    scan = io.read(tmp_path / "a.bin", columns="x,y,z,intensity,ring")
    np.testing.assert_array_equal(scan.fields["ring"], rows[:, 4])


def pcd_header(count, encoding):
    pytest.importorskip("pypcd4")
    return (
        "VERSION 0.7\nFIELDS x y z moments\nSIZE 4 4 4 2\nTYPE F F F U\nCOUNT 1 1 1 3\n"
        f"WIDTH {count}\nHEIGHT 1\nPOINTS {count}\nDATA {encoding}\n"
    ).encode()


def compressed_pcd_data(moments):
    raw = samples.POINTS.T.astype("<f4").tobytes() + moments.astype("<u2").tobytes()
    packed = b"".join(b"\x07" + raw[start : start + 8] for start in range(0, len(raw), 8))
    return np.array([len(packed), len(raw)], "<u4").tobytes() + packed


def test_compressed_pcd_keeps_the_values_of_a_point_together(tmp_path):
    moments = np.arange(12).reshape(4, 3)
    content = pcd_header(4, "binary_compressed") + compressed_pcd_data(moments)
    (tmp_path / "a.pcd").write_bytes(content)
    scan = io.read(tmp_path / "a.pcd")
    np.testing.assert_array_equal(scan.points, samples.POINTS)
    np.testing.assert_array_equal(scan.fields["moments"], moments)


@pytest.mark.parametrize("encoding", ["binary", "binary_compressed"])
@pytest.mark.parametrize("count", [0, 2])
def test_pcd_with_more_points_than_it_claims(tmp_path, count, encoding):
    content = pcd_header(count, encoding) + compressed_pcd_data(np.ones((4, 3)))
    (tmp_path / "a.pcd").write_bytes(content)
    with pytest.raises(io.FileError, match=f"more than the {count} points"):
        io.read(tmp_path / "a.pcd")
