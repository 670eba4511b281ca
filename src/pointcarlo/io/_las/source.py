"""An open LAS or LAZ file whose structure has been checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pointcarlo.io._errors import Refusal, blaming
from pointcarlo.io._las.compression import check_compression
from pointcarlo.io._las.layout import Layout, read_layout
from pointcarlo.io._limits import check_claim

CHUNK_BYTES = 1 << 25


@dataclass(frozen=True)
class LasSource:
    path: Path
    file: BinaryIO
    layout: Layout
    header: laspy.LasHeader
    parallel: bool
    notes: list[str]

    def chunks(self) -> Iterator[laspy.ScaleAwarePointRecord]:
        """The points in file order, a bounded number at a time."""
        backend = laspy.LazBackend.LazrsParallel if self.parallel else laspy.LazBackend.Lazrs
        with (
            blaming(self.path, "its points are truncated or damaged"),
            laspy.open(self.path, laz_backend=backend, read_evlrs=False) as reader,
        ):
            yield from reader.chunk_iterator(CHUNK_BYTES // self.header.point_format.size)


@contextmanager
def open_las(path: Path) -> Iterator[LasSource]:
    with path.open("rb") as file:
        layout = read_layout(file)
        if (number := layout.header["point_format"] & 0x3F) > 10:
            raise Refusal(f"LAS point format {number} is not known")
        file.seek(0)
        header = laspy.LasHeader.read_from(file)
        if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
            raise Refusal("a scale or offset in its header is zero or not a number; it is damaged")
        parallel, notes = False, []
        if layout.compressed:
            shape = header.point_format
            scheme = lazrs.LazVlr.new_for_compression(shape.id, shape.num_extra_bytes)
            parallel = check_compression(file, layout, scheme)
        else:
            notes = _check_room(layout)
        yield LasSource(path, file, layout, header, parallel, notes)


def _check_room(layout: Layout) -> list[str]:
    room = (layout.points_end - layout.header["points_start"]) // layout.header["point_size"]
    check_claim(layout.point_count, room)
    if room == layout.point_count:
        return []
    surplus = f"its header claims {layout.point_count:,} points but it has room for {room:,}"
    if layout.point_count == 0:
        raise Refusal(f"{surplus}; the program that wrote it did not finish")
    return [f"{surplus}; the rest is left out"]
