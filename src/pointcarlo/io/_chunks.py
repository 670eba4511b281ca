"""Reading a file a chunk at a time, and learning where it lies without reading all of it."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from pointcarlo.io._errors import blaming
from pointcarlo.io._formats import LAS, check_start, format_of, read
from pointcarlo.io._scan import Scan


def read_chunks(
    path: Path, fields: Collection[str], columns: str | Sequence[str] | None
) -> Iterator[Scan]:
    """Scans that together hold the points in order. Only LAS and LAZ give more than one.

    The first has the notes and all fields; the others may have only those in `fields`.
    """
    if format_of(path) is not LAS:
        yield read(path, columns=columns)
        return
    from pointcarlo.io.formats.las.chunks import chunks_of

    with blaming(path, "it is damaged, or is not LAS"):
        check_start(path, LAS)
        yield from chunks_of(path, fields)


def read_corners(path: Path, columns: str | Sequence[str] | None) -> Scan:
    """The lowest and highest corner of the points' box, or no points, with the file's CRS."""
    if format_of(path) is not LAS:
        scan = read(path, columns=columns)
        points = scan.points[np.isfinite(scan.points).all(axis=1)]
        corners = np.stack([points.min(axis=0), points.max(axis=0)]) if len(points) else points
        return Scan(corners, crs=scan.crs)
    from pointcarlo.io.formats.las.chunks import corners_of

    with blaming(path, "it is damaged, or is not LAS"):
        check_start(path, LAS)
        return corners_of(path)
