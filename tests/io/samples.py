"""Small valid files of every format, made without the code under test."""

import struct

import laspy
import numpy as np
import pyproj
import pytest

POINTS = np.array([[0.5, 1.25, -2.0], [4.0, 5.5, 6.0], [0.5, 1.25, -2.0], [7.5, 8.0, 9.25]])
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS)


def las(path, *, point_format=6, count=None, crs=None, records=(), extended=(), extra=()):
    """With `count`, every byte of every point is random."""
    version = "1.2" if point_format < 4 and not extended else "1.4"
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.001), np.array([0.123, -7.0, 3.5])
    header.add_extra_dims(list(extra))
    if crs:
        header.add_crs(pyproj.CRS(crs))
    header.vlrs.extend(records)
    data = laspy.LasData(header)
    if count is None:
        data.xyz = POINTS
    else:
        noise = np.random.default_rng(0).bytes(count * header.point_format.size)
        data.points = laspy.PackedPointRecord.from_buffer(bytearray(noise), header.point_format)
    if extended:
        data.evlrs = laspy.vlrs.vlrlist.VLRList(extended)
    data.write(path)
    return path


def patch(path, offset, code, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(code, data, offset, *values)
    path.write_bytes(data)
    return path


def ply(encoding, polygons=((0, 1, 3), (0, 1, 2, 3))):
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex 4\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {len(polygons)}\nproperty list uchar int vertex_indices\nend_header\n"
    ).encode()
    if encoding == "ascii":
        faces = "".join(" ".join(map(str, [len(p), *p])) + "\n" for p in polygons)
        return header + (ROWS + faces).encode()
    order = ">" if "big" in encoding else "<"
    faces = b"".join(struct.pack(f"{order}B{len(p)}i", len(p), *p) for p in polygons)
    return header + POINTS.astype(f"{order}f4").tobytes() + faces


def pcd(path, encoding):
    pypcd4 = pytest.importorskip("pypcd4")
    cloud = pypcd4.PointCloud.from_xyz_points(np.tile(POINTS, (10, 1)))
    cloud.save(path, encoding=pypcd4.Encoding(encoding))


def e57(path, scans=({},), **columns):
    pye57 = pytest.importorskip("pye57")
    columns |= dict(zip(("cartesianX", "cartesianY", "cartesianZ"), POINTS.T.copy(), strict=True))
    with pye57.E57(str(path), mode="w") as file:
        for pose in scans:
            file.write_scan_raw(columns, **pose)
    return path


def hdf5(path, **arrays):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip")
    return path


def stl(binary):
    corners = POINTS[:3]
    if binary:
        triangle = bytes(12) + corners.astype("<f4").tobytes() + bytes(2)
        return b"solid, yet binary".ljust(80) + struct.pack("<I", 1) + triangle
    vertices = "".join(f"  vertex {x} {y} {z}\n" for x, y, z in corners)
    facet = f"facet normal 0 0 1\n outer loop\n{vertices} endloop\nendfacet\n"
    return f"solid vertex part\n{facet}endsolid vertex part\n".encode()


_NOTE = laspy.VLR("someone", 7, "a note", b"kept")
_HEIGHT = laspy.ExtraBytesParams("above_ground", "f4")
MAKERS = {
    "old.las": lambda path: las(path, point_format=1, crs="EPSG:2154"),
    "new.las": lambda path: las(path, extended=[_NOTE], extra=[_HEIGHT]),
    "old.laz": lambda path: las(path, point_format=3),
    "new.laz": lambda path: las(path, point_format=8, extended=[_NOTE], extra=[_HEIGHT]),
    "text.ply": lambda path: path.write_bytes(ply("ascii")),
    "little.ply": lambda path: path.write_bytes(ply("binary_little_endian")),
    "big.ply": lambda path: path.write_bytes(ply("binary_big_endian", [(0, 1, 3)])),
    "text.pcd": lambda path: pcd(path, "ascii"),
    "binary.pcd": lambda path: pcd(path, "binary"),
    "compressed.pcd": lambda path: pcd(path, "binary_compressed"),
    "scan.e57": e57,
    "mesh.obj": lambda path: path.write_text(
        "".join(f"v {row}\n" for row in ROWS.splitlines()) + "f 1 2 4\n"
    ),
    "mesh.off": lambda path: path.write_text(f"OFF\n4 1 0\n{ROWS}3 0 1 3\n"),
    "text.stl": lambda path: path.write_bytes(stl(binary=False)),
    "binary.stl": lambda path: path.write_bytes(stl(binary=True)),
    "table.csv": lambda path: path.write_text("x,y,z\n" + ROWS.replace(" ", ",")),
    "table.xyz": lambda path: path.write_text(ROWS),
    "table.pts": lambda path: path.write_text(f"4\n{ROWS}"),
    "kitti.bin": lambda path: np.c_[POINTS, np.ones(4)].astype("<f4").tofile(path),
    "array.npy": lambda path: np.save(path, POINTS),
    "arrays.npz": lambda path: np.savez_compressed(path, points=POINTS, label=np.arange(4)),
    "shapes.h5": lambda path: hdf5(path, data=POINTS[None], label=[[3]]),
}


def make(name, folder):
    path = folder / name
    MAKERS[name](path)
    return path
