"""Reads every scan of an E57 file, and moves it by its pose into one frame.

pye57's `read_scan` drops invalid rows and most fields, and cuts colour to 8 bits, so this uses
its bindings to libE57Format.
"""

from pathlib import Path
from typing import Any

import numpy as np

from pointcarlo.io.crs import parse_crs
from pointcarlo.io.errors import FormatError, import_extra
from pointcarlo.io.fields import NORMALS, common_fields, common_name, fits, unused_name
from pointcarlo.io.limits import check_claim, check_size
from pointcarlo.io.scan import Scan

pye57 = import_extra("pye57")
libe57 = pye57.libe57

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_ROWS_PER_BLOCK = 1 << 16


def read(path: Path) -> Scan:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(24)
    if not start.startswith(b"ASTM-E57"):
        raise FormatError("it is not E57: it does not start with 'ASTM-E57'")
    check_claim(int.from_bytes(start[16:], "little"), size, "bytes")

    image = libe57.ImageFile(str(path), "r")
    try:
        root, notes = image.root(), list[str]()
        headers = [pye57.ScanHeader(root["data3D"][i]) for i in range(len(root["data3D"]))]
        if not headers:
            raise FormatError("it holds no scans")
        total = sum(header.point_count for header in headers)
        check_claim(total, 8 * size)
        check_size(total, max(len(header.point_fields) for header in headers))
        parts = [_read_scan(image, header, notes) for header in headers]
        crs = root["coordinateMetadata"].value() if root.isDefined("coordinateMetadata") else None
    finally:
        image.close()

    fields = {}
    for name in dict.fromkeys(name for part in parts for name in part.fields):
        values = [part.fields.get(name, np.full(len(part), np.nan, np.float32)) for part in parts]
        fields[name] = np.concatenate(values)
    if len(parts) > 1:
        sizes = [len(part) for part in parts]
        fields[unused_name("scan", fields)] = np.arange(len(parts), dtype=np.int32).repeat(sizes)
    points = np.concatenate([part.points for part in parts])
    return Scan(points, fields, parse_crs(crs, notes), notes=list(dict.fromkeys(notes)))


def _read_scan(image: Any, header: Any, notes: list[str]) -> Scan:
    columns = _read_columns(image, header, notes)
    if all(name in columns for name in _CARTESIAN):
        points = np.stack([columns.pop(name) for name in _CARTESIAN], axis=1)
        invalid = columns.pop("cartesianInvalidState", None)
    elif all(name in columns for name in _SPHERICAL):
        spherical = np.stack([columns.pop(name) for name in _SPHERICAL], axis=1)
        points = pye57.utils.convert_spherical_to_cartesian(spherical.astype(np.float64))
        invalid = columns.pop("sphericalInvalidState", None)
    else:
        raise FormatError("one of its scans has no coordinates")
    rotation, translation = _pose(header.node)
    points = points @ rotation.T + translation
    if invalid is not None:
        points[invalid != 0] = np.nan

    for name in ("colorRed", "colorGreen", "colorBlue"):
        limits = _numbers(header.node, f"colorLimits/{name}", ("Minimum", "Maximum"))
        if name in columns and limits is not None and limits[0] < limits[1]:
            fraction = (columns[name] - limits[0]) / (limits[1] - limits[0])
            columns[name] = fraction.clip(0, 1).astype(np.float32)
    normals = sorted((name for name in columns if common_name(name) in NORMALS), key=common_name)
    if len(normals) == 3:
        turned = rotation @ np.stack([columns[name] for name in normals])
        columns |= zip(normals, turned.astype(np.float32), strict=True)
    return Scan(points, common_fields(columns))


def _read_columns(image: Any, header: Any, notes: list[str]) -> dict[str, np.ndarray]:
    prototype = libe57.StructureNode(header.points.prototype())
    numeric = (libe57.FloatNode, libe57.IntegerNode, libe57.ScaledIntegerNode)
    buffers, blocks = libe57.VectorSourceDestBuffer(), {}
    for name in header.point_fields:
        if isinstance(prototype[name], numeric):
            blocks[name] = np.empty(_ROWS_PER_BLOCK)
            buffers.append(
                libe57.SourceDestBuffer(image, name, blocks[name], _ROWS_PER_BLOCK, True, True)
            )
        else:
            notes.append(f"field {name!r} does not hold numbers and is left out")
    parts = {name: [np.empty(0)] for name in blocks}
    if header.point_count:
        reader, total = header.points.reader(buffers), 0
        try:
            while count := reader.read():
                total += count
                for name, block in blocks.items():
                    parts[name].append(block[:count].copy())
        finally:
            reader.close()
        check_claim(header.point_count, total)

    columns = {}
    for name in blocks:
        values = np.concatenate(parts.pop(name))
        whole = isinstance(prototype[name], libe57.IntegerNode)
        narrow = np.int32 if whole else np.float32
        columns[name] = values.astype(narrow) if fits(values, narrow) else values
    return columns


def _pose(node: Any) -> tuple[np.ndarray, np.ndarray]:
    # The parts are read by name. pye57 relies on their order, which the standard leaves open.
    from pyquaternion import Quaternion

    quaternion = _numbers(node, "pose/rotation/", ("w", "x", "y", "z"))
    translation = _numbers(node, "pose/translation/", ("x", "y", "z"))
    turns = quaternion is not None and quaternion.any()
    return (
        Quaternion(quaternion).rotation_matrix if turns else np.eye(3),
        np.zeros(3) if translation is None else translation,
    )


def _numbers(node: Any, prefix: str, endings: tuple[str, ...]) -> np.ndarray | None:
    if not all(node.isDefined(prefix + ending) for ending in endings):
        return None
    leaves = [node[prefix + ending] for ending in endings]
    scaled = libe57.ScaledIntegerNode
    return np.array(
        [n.scaledValue() if isinstance(n, scaled) else n.value() for n in leaves], float
    )
