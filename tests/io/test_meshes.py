import struct

import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.formats.polygons import triangles
from tests.io import samples

SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
XYZ = "property float x\nproperty float y\nproperty float z\n"


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return io.read(tmp_path / name)

    return read


def corner_sets(scan):
    return sorted(sorted(face) for face in scan.faces.tolist())


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("order", [1, -1])
def test_ply_may_mix_triangles_and_quads(read, encoding, order):
    scan = read("a.ply", samples.ply(encoding, [(0, 1, 3), (0, 1, 2, 3)][::order]) + b"\n")
    assert corner_sets(scan) == [[0, 1, 2], [0, 1, 3], [0, 2, 3]]


def test_text_ply_keeps_the_digits_it_has(read):
    header = f"ply\r\nformat ascii 1.0\ncomment café\n\nelement vertex 1\n{XYZ}"
    text = header + "property float scalar_Classification\nend_header\n650000.01 6860000.01 nan 6\n"
    scan = read("a.ply", text.encode("latin-1"))
    np.testing.assert_array_equal(scan.points, [[650000.01, 6860000.01, np.nan]])
    assert scan.fields["classification"].tolist() == [6]
    assert scan.faces is None


def test_ply_says_which_lists_it_leaves_out(read):
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex 2\n{XYZ}"
    header += "property list uchar int views\nend_header\n"
    scan = read("a.ply", header.encode() + struct.pack("<3fBi3fB", 1, 2, 3, 1, 9, 4, 5, 6, 0))
    assert scan.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert scan.notes == ["lists of varying length are left out: views"]


@pytest.mark.parametrize("start", ["OFF\n4 1 0\n", "OFF4 1 0\n", "# a square\noff\n\n4 1\n"])
def test_off_headers(read, start):
    scan = read("a.off", f"{start}{SQUARE}4 0 1 2 3 255 0 0\n")
    assert len(scan) == 4
    assert corner_sets(scan) == [[0, 1, 2], [0, 2, 3]]


def test_off_keeps_colour(read):
    scan = read("a.off", "COFF\n1 0 0\n1 2 3 255 0 0 255\n")
    assert [scan.fields[name][0] for name in ("red", "green", "blue")] == [1, 0, 0]


def test_obj_keeps_every_vertex_in_order_across_objects(read):
    first = "v 9 9 9\nv 0 0 0\nv 1 0 0\nv 0 1 0\nusemtl a\nf 2/1 3/1 \\\n4/2\n"
    scan = read("a.obj", first + "o b\nusemtl b\nf -3 -2 -1\nv\t5 5 5\nf -1 1 2\n")
    assert scan.points[:, 0].tolist() == [9, 0, 1, 0, 5]
    assert scan.faces.tolist() == [[1, 2, 3], [1, 2, 3], [4, 0, 1]]


def test_obj_cloud_keeps_colour_and_normals(read):
    scan = read("a.obj", "vn 0 0 1\nv 1 2 3 1 0.5 0\n")
    assert (scan.fields["green"][0], scan.fields["nz"][0], scan.faces) == (0.5, 1, None)


def test_stl_solids_are_joined_in_order(read):
    scan = read("a.stl", samples.stl(False) + samples.stl(False).upper())
    assert scan.faces.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ply", samples.ply("ascii").replace(b"5.5 6.0", b"5.5"), "line 11 has 2 values"),
        ("a.ply", samples.ply("ascii").replace(b"5.5", b"5,5"), "line 11 has '5,5'"),
        ("a.ply", samples.ply("ascii", []).replace(b"x 4", b"x 5"), "claims 5 points"),
        ("a.ply", samples.ply("ascii", []).replace(b"x 4", b"x 3"), "more than its header"),
        ("a.ply", samples.ply("ascii").replace(b"x\n", b"x\r"), "lone carriage return"),
        ("a.ply", samples.ply("binary_big_endian")[:-3], "ends among its faces"),
        ("a.ply", samples.ply("ascii", [(0, 1, 4)]), "a face refers to a vertex"),
        ("a.off", f"OFF\n4 2 0\n{SQUARE}3 0 1 2\n", "claims 2 faces"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}4 0 1 2", "line 7 is not a whole face"),
        ("a.obj", "v 1 2 3\nv 1 2", "line 2 has 2 values"),
        ("a.obj", "v 1 2 3\nf 0 1 1\n", "a face refers to a vertex"),
        ("a.stl", samples.stl(False) + samples.stl(False)[:70], "truncated"),
        ("a.stl", samples.stl(True)[:-1], "claims 1 triangles"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faulty_meshes_are_refused(read, name, content, cause):
    with pytest.raises(io.FileError, match=cause):
        read(name, content)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize("before", [b"", b"element vertex 0\nproperty float x\n"])
def test_ply_points_in_an_element_of_another_name(tmp_path, encoding, before):
    content = samples.ply(encoding).replace(b"element vertex", before + b"element samples")
    (tmp_path / "a.ply").write_bytes(content)
    np.testing.assert_array_equal(io.read(tmp_path / "a.ply").points, samples.POINTS)


@pytest.mark.parametrize("name", ["text.ply", "mesh.obj", "mesh.off", "text.stl", "little.ply"])
def test_lines_may_end_in_a_carriage_return(tmp_path, name):
    path = samples.make(name, tmp_path)
    expected = io.read(path)
    text, end, binary = path.read_bytes().partition(
        b"end_header\n" * (name == "little.ply") or b"?"
    )
    path.write_bytes((text + end).replace(b"\n", b"\r") + binary)
    assert io.read(path).points.tolist() == expected.points.tolist()
    assert io.read(path).faces.tolist() == expected.faces.tolist()


@pytest.mark.parametrize("sizes", [[3, 3], [4, 4], [5, 5], [6, 4, 3, 4, 2, 3]])
def test_polygons_are_split_as_trimesh_splits_them(sizes):
    trimesh = pytest.importorskip("trimesh")
    polygons = [list(range(start, start + size)) for start, size in enumerate(sizes)]
    expected = trimesh.geometry.triangulate_quads(polygons).tolist()
    assert triangles(polygons, 20).tolist() == expected
    assert len(set(sizes)) > 1 or triangles(np.array(polygons), 20).tolist() == expected


def test_the_parts_of_a_ply_file_that_are_not_read_are_named(tmp_path):
    more = b"property uchar shine\nelement camera 1\nproperty float zoom\nend_header"
    text = samples.ply("ascii", [(0, 1, 3)]).replace(b"end_header", more)
    (tmp_path / "a.ply").write_bytes(text.rstrip() + b" 9\n1.5\n")
    (note,) = io.read(tmp_path / "a.ply").notes
    assert note.endswith("lacks them: face shine, camera")
