"""Opens a LAS or LAZ file, checks its structure, and reads its points in chunks."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pointcarlo.io.errors import FormatError, wrap_errors
from pointcarlo.io.fields import COLOURS
from pointcarlo.io.formats.las import unpacked
from pointcarlo.io.formats.las.codec_pool import CodecError
from pointcarlo.io.formats.las.compression import choose_decoder
from pointcarlo.io.formats.las.extra_bytes import describe_point
from pointcarlo.io.formats.las.header import FORMAT_BITS, RETURN_FIELDS
from pointcarlo.io.formats.las.layout import EXTRA_BYTES, Key, LasLayout, read_layout
from pointcarlo.io.limits import check_claim
from pointcarlo.progress import log_notes
from pointcarlo.threads import map_ahead

CHUNK_BYTES = 1 << 27
# LAZ is compressed in chunks of 50,000 points, one to a thread, so this keeps 16 threads busy.
_CHUNK_POINTS = 800_000
_LAYERS = {
    "return_number": lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL,
    "number_of_returns": lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL,
    "classification": lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION,
    "withheld": lazrs.SELECTIVE_DECOMPRESS_FLAGS,
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    **dict.fromkeys(COLOURS, lazrs.SELECTIVE_DECOMPRESS_RGB),
}


class LasSource:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file
        self.layout = layout = read_layout(file)
        self.notes = list(layout.notes)
        if (number := layout.header["point_format"] & FORMAT_BITS) > 10:
            raise FormatError(f"LAS point format {number} is not known")
        self.point_format, self.extra_fields, self.descriptors = describe_point(
            number, layout.header["point_size"], self.payloads(EXTRA_BYTES), self.notes
        )
        self.scales, self.offsets = layout.header["scales"], layout.header["offsets"]
        if not (np.isfinite([self.scales, self.offsets]).all() and self.scales.all()):
            raise FormatError(
                "a scale or offset in its header is zero or not a number; it is damaged"
            )
        self.decoder = None
        if layout.compressed:
            expected = lazrs.LazVlr.new_for_compression(number, self.point_format.num_extra_bytes)
            self.decoder = choose_decoder(file, layout, expected)
        else:
            self.notes += _check_room(layout)

    def payloads(self, key: Key) -> list[bytes]:
        """Returns the payloads of the records with this key, in the order of the file."""
        records = (*self.layout.records, *self.layout.extended_records)
        return [record.payload(self.file) for record in records if record.key == key]

    def decode(self, name: str, stored: np.ndarray) -> np.ndarray:
        """Returns the values that a field's stored values stand for."""
        if name in RETURN_FIELDS and self.layout.header.has_placeholder_returns:
            return np.zeros_like(stored)  # A network must not take them for single returns.
        return self.extra_fields[name].decode(stored) if name in self.extra_fields else stored

    def chunks(
        self, step: int | None = None, only: Collection[str] | None = None
    ) -> Iterator[laspy.PackedPointRecord]:
        """Yields the points in file order, a bounded number at a time.

        With `only`, just those fields and the coordinates are decompressed, which is faster.
        """
        step = step or min(_CHUNK_POINTS, CHUNK_BYTES // self.point_format.size)
        with wrap_errors(self.path, "its points are cut short or damaged"):
            done = 0
            if points := unpacked.find(self.file):
                try:
                    for data in map_ahead(
                        lambda span: points.read(*span), self._spans(step), points.threads
                    ):
                        yield laspy.PackedPointRecord.from_buffer(data.data, self.point_format)
                        done += 1
                    return
                except CodecError as error:  # If the file is at fault, the second try says so.
                    log_notes(
                        self.path,
                        [f"a helper process failed, so it is decompressed again: {error}"],
                    )
            yield from islice(self._read(step, only), done, None)

    def _spans(self, step: int) -> Iterator[tuple[int, int]]:
        count = self.layout.point_count
        return ((start, min(start + step, count)) for start in range(0, count, step))

    def _read(self, step: int, only: Collection[str] | None) -> Iterator[laspy.PackedPointRecord]:
        layers = lazrs.SELECTIVE_DECOMPRESS_ALL if only is None else lazrs.SELECTIVE_DECOMPRESS_Z
        for name in only or ():
            is_known = name in _LAYERS and name not in self.extra_fields
            layers |= _LAYERS[name] if is_known else lazrs.SELECTIVE_DECOMPRESS_ALL
        selection = lazrs.DecompressionSelection(layers)
        with self.path.open("rb") as file:
            file.seek(self.layout.header["points_start"])
            decoder = None
            if self.decoder and self.layout.point_count:
                decoder = self.decoder.open(file, selection, min(step, self.layout.point_count))
            for start, stop in self._spans(step):
                buffer = np.empty((stop - start) * self.point_format.size, np.uint8).data
                if decoder is not None:
                    decoder.decompress_many(buffer)
                elif file.readinto(buffer) < len(buffer):
                    raise FormatError("it was cut short while it was being read")
                yield laspy.PackedPointRecord.from_buffer(buffer, self.point_format)

    def coordinates(self, chunk: laspy.PackedPointRecord) -> np.ndarray:
        """Returns [N, 3] stored by columns, where NumPy is much faster than on short rows."""
        columns = np.empty((3, len(chunk)))
        for axis, name in enumerate("XYZ"):
            np.multiply(chunk.array[name], self.scales[axis], out=columns[axis])
            columns[axis] += self.offsets[axis]
        return columns.T


@contextmanager
def open_las(path: Path) -> Iterator[LasSource]:
    with path.open("rb") as file:
        yield LasSource(path, file)


def stored_values(chunk: laspy.PackedPointRecord, name: str) -> np.ndarray:
    # The raw name comes first, since laspy takes an extra "return_num" for a standard field.
    return chunk.array[name] if name in chunk.array.dtype.names else np.asarray(chunk[name])


def _check_room(layout: LasLayout) -> list[str]:
    room = (layout.points_end - layout.header["points_start"]) // layout.header["point_size"]
    check_claim(layout.point_count, room)
    if room == layout.point_count:
        return []
    surplus = f"its header claims {layout.point_count:,} points but it has room for {room:,}"
    if layout.point_count == 0:
        raise FormatError(f"{surplus}; the program that wrote it did not finish")
    return [f"{surplus}; the rest is left out"]
