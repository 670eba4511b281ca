"""Reading a file a chunk at a time, and learning where it lies without reading all of it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.io.errors import FileError, blaming
from pointcarlo.io.registry import LAS, check_start, format_of, read
from pointcarlo.io.scan import Scan

if TYPE_CHECKING:
    from pointcarlo.io.formats.las.coders import Coders

# No LAZ file of this size has enough points for other processes to be worth asking about.
_SMALL_BYTES = 1 << 18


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


def read_corners(path: Path, columns: str | Sequence[str] | None) -> tuple[Scan, int]:
    """The lowest and highest corner of the points' box, if any, with the CRS; and their number."""
    if format_of(path) is not LAS:
        scan = read(path, columns=columns)
        points = scan.points[np.isfinite(scan.points).all(axis=1)]
        corners = np.stack([points.min(axis=0), points.max(axis=0)]) if len(points) else points
        return Scan(corners, crs=scan.crs), len(scan)
    from pointcarlo.io.formats.las.chunks import corners_of

    with blaming(path, "it is damaged, or is not LAS"):
        check_start(path, LAS)
        return corners_of(path)


@contextmanager
def decoded_once(path: Path, shared: "Coders | None" = None) -> Iterator[None]:
    """Other processes begin to decode a LAZ file, for all who read it within the block.

    A small one is left alone, unless it has processes `shared` with other files. So is any other
    file, and a bad one, which its readers will report.
    """
    with ExitStack() as stack:
        with suppress(FileError), blaming(path, ""):
            if path.suffix.lower() == ".laz" and (shared or path.stat().st_size > _SMALL_BYTES):
                from pointcarlo.io.formats.las.source import open_las
                from pointcarlo.io.formats.las.unpacked import kept

                with open_las(path) as source:
                    if decoder := source.decoder:
                        size = source.point_format.size
                        stack.enter_context(kept(source.file, decoder, size, shared))
        yield
