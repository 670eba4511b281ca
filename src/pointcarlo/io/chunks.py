"""Reads a file a chunk at a time, and finds where it lies without reading all of it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pointcarlo.io.errors import FileError, wrap_errors
from pointcarlo.io.registry import LAS, check_start, format_of, read
from pointcarlo.io.scan import Scan
from pointcarlo.io.strays import corners_without_strays

if TYPE_CHECKING:
    from pointcarlo.io.formats.las.codec_pool import CodecPool

# A LAZ file of this size has too few points to gain from helper processes.
_SMALL_BYTES = 1 << 18


def read_chunks(
    path: Path, fields: Collection[str], columns: str | Sequence[str] | None
) -> Iterator[Scan]:
    """Yields scans that together hold the points in order. Only LAS and LAZ give more than one.

    The first has the notes and all fields. The others may have only those in `fields`.
    """
    if format_of(path) is not LAS:
        yield read(path, columns=columns)
        return
    from pointcarlo.io.formats.las.chunks import chunks_of

    with wrap_errors(path, "it is damaged, or is not LAS"):
        check_start(path, LAS)
        yield from chunks_of(path, fields)


def read_corners(path: Path, columns: str | Sequence[str] | None) -> tuple[Scan, int]:
    """Returns a scan of the two corners of the points' box, with the CRS, and the point count.

    The box leaves out far strays, such as a point at 0, 0, 0. A file without points has no corners.
    """
    if format_of(path) is not LAS:
        scan = read(path, columns=columns)
        return Scan(corners_without_strays(scan.points), crs=scan.crs), len(scan)
    from pointcarlo.io.formats.las.chunks import corners_of

    with wrap_errors(path, "it is damaged, or is not LAS"):
        check_start(path, LAS)
        return corners_of(path)


@contextmanager
def decoded_once(path: Path, shared: "CodecPool | None" = None) -> Iterator[None]:
    """Starts to decompress a LAZ file in helper processes, for every reader within the block.

    It does nothing for a small file, unless `shared` gives it processes that are already running.
    It also does nothing for other formats, or for a bad file, whose reader will report it.
    """
    with ExitStack() as stack:
        with suppress(FileError), wrap_errors(path, ""):
            if path.suffix.lower() == ".laz" and (shared or path.stat().st_size > _SMALL_BYTES):
                from pointcarlo.io.formats.las.source import open_las
                from pointcarlo.io.formats.las.unpacked import kept

                with open_las(path) as source:
                    if decoder := source.decoder:
                        size = source.point_format.size
                        stack.enter_context(kept(source.file, decoder, size, shared))
        yield
