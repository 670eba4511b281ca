"""Reads the points of a LAS file chunk by chunk, or finds their box, in bounded memory."""

from collections.abc import Collection, Iterator
from pathlib import Path

import laspy
import numpy as np

from pointcarlo.io.fields import AXES, COLOURS, common_fields, common_names
from pointcarlo.io.formats.las.crs import read_crs
from pointcarlo.io.formats.las.source import LasSource, open_las, stored_values
from pointcarlo.io.formats.las.unpacked import find
from pointcarlo.io.limits import check_count
from pointcarlo.io.scan import Scan
from pointcarlo.io.strays import STRAY_DISTANCE, corners_without_strays
from pointcarlo.threads import map_ahead

_POINTS_THAT_TEST_THE_HEADER = 1000
_SAMPLE_POINTS = 10_000


def chunks_of(path: Path, wanted: Collection[str]) -> Iterator[Scan]:
    """Yields an empty scan with the notes and all fields, then chunks with the `wanted` fields."""
    with open_las(path) as source:
        check_count(source.layout.point_count)
        notes = list(source.notes)
        crs = read_crs(source, notes)
        names = list(source.point_format.dimension_names)[3:]
        stored_as = dict(zip(common_names([*AXES, *names])[3:], names, strict=True))
        empty = laspy.PackedPointRecord.empty(source.point_format)
        fields = common_fields({name: _values(source, empty, name) for name in names})
        yield Scan(np.empty((0, 3)), fields, crs, notes=notes)

        needed = {common: name for common, name in stored_as.items() if common in wanted}
        colours = [name for name in COLOURS if name in needed]
        full = _full_colour(source, [stored_as[c] for c in COLOURS]) if colours else 1

        def scan_of(chunk: laspy.PackedPointRecord) -> Scan:
            fields = {common: _values(source, chunk, name) for common, name in needed.items()}
            for colour in colours:
                fields[colour] = fields[colour].astype(np.float32) / full
            return Scan(source.coordinates(chunk), fields, crs)

        # Helper processes deliver the chunks faster than one thread can convert them.
        threads = decoded.threads if (decoded := find(source.file)) else 0
        yield from map_ahead(scan_of, source.chunks(only=needed.values()), threads)


def corners_of(path: Path) -> tuple[Scan, int]:
    """Takes the box from the header, unless that is wrong or is large enough to hold strays."""
    with open_las(path) as source:
        crs, count = read_crs(source, []), source.layout.point_count
        if not count:
            return Scan(np.empty((0, 3)), crs=crs), count
        first = source.coordinates(next(source.chunks(_POINTS_THAT_TEST_THE_HEADER, ())))
        header = source.layout.header
        if header.encloses(first) and np.ptp(header.bounds, axis=0).max() < STRAY_DISTANCE:
            return Scan(header.bounds, crs=crs), count

        def chunks() -> Iterator[np.ndarray]:
            return map(source.coordinates, source.chunks(only=()))

        step = count // _SAMPLE_POINTS | 1
        sample = np.concatenate([points[::step].copy() for points in chunks()])
        corners = np.concatenate([corners_without_strays(points, sample) for points in chunks()])
        return Scan(corners_without_strays(corners, sample), crs=crs), count


def _values(source: LasSource, chunk: laspy.PackedPointRecord, name: str) -> np.ndarray:
    return source.decode(name, stored_values(chunk, name))


def _full_colour(source: LasSource, names: list[str]) -> int:
    """The whole file decides between 8 and 16 bits, because one dark chunk would look like 8."""
    chunks = source.chunks(only=names)
    is_wide = any(stored_values(c, name).max() > 255 for c in chunks for name in names)
    return 65535 if is_wide else 255
