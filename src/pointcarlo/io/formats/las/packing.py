"""Compresses many points in helper processes, and checks the result as it goes.

The process that compresses a chunk also decompresses it and compares the points. So the finished
file only needs a check that a reader finds those same chunks.
"""

import io
import pickle
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lazrs
import numpy as np

from pointcarlo.io.errors import FileError, FormatError
from pointcarlo.io.formats.las import codec, codec_pool
from pointcarlo.io.formats.las.codec_pool import CodecPool
from pointcarlo.io.formats.las.layout import read_range
from pointcarlo.io.formats.las.source import LasSource, open_las
from pointcarlo.threads import ahead

DIFFERENT = "its points differed when they were read back, so it was discarded; write .las instead"


class WrittenChunks(NamedTuple):
    scheme: bytes
    table: list[tuple[int, int]]
    """This holds the number of points and of bytes in each chunk."""
    checksum: int

    def verify(self, path: Path) -> None:
        with reading_back(path) as written:
            scheme, _, chunks = written.decoder or (b"", False, [])
            found = 0
            for start, size, _ in chunks:
                found = zlib.crc32(read_range(written.file, start, start + size), found)
        if (scheme, [(count, size) for _, size, count in chunks], found) != self:
            raise FormatError(DIFFERENT)


def compress_in_processes(
    blocks: Iterable[np.ndarray], scheme: lazrs.LazVlr, output: BinaryIO, shared: CodecPool | None
) -> WrittenChunks:
    """Writes the same bytes as the compressor of lazrs does."""
    record, chunk = scheme.record_data(), scheme.chunk_size()
    batches = _batches(
        blocks, chunk * max(1, codec_pool.TASK_BYTES // (chunk * scheme.item_size()))
    )
    start, table, checksum = output.tell(), [], 0
    output.write(bytes(8))  # The table's offset goes here.
    with nullcontext(shared) if shared else closing(CodecPool()) as processes:
        # Wrap the array itself: Python crashes when it collects a memoryview's PickleBuffer.
        buffers = (pickle.PickleBuffer(batch.ravel()) for batch in batches)  # type: ignore[arg-type, unused-ignore]
        tasks = (processes.submit(codec.encode, buffer, record) for buffer in buffers)
        # With two tasks for each process, none sits idle while we wait for a slower one.
        for task in ahead(tasks, 2 * processes.count):
            try:
                data, sizes, is_same = codec_pool.result_of(task)
            except codec_pool.CodecError as error:
                raise FormatError(f"a process that compresses it failed: {error}") from None
            if not is_same:
                raise FormatError(DIFFERENT)
            output.write(data)
            table += sizes
            checksum = zlib.crc32(data, checksum)
    end = output.tell()
    output.seek(start)
    output.write(struct.pack("<q", end))
    output.seek(end)
    lazrs.write_chunk_table(buffer := io.BytesIO(), table, scheme)
    output.write(buffer.getvalue())
    return WrittenChunks(record, table, checksum)


@contextmanager
def reading_back(path: Path) -> Iterator[LasSource]:
    try:
        with open_las(path) as written:
            yield written
    except (FileError, FormatError) as error:
        raise FormatError("the written file could not be read back, so it was discarded") from error


def _batches(blocks: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    """Yields the same rows in batches of `rows`. Only the last may be shorter."""
    rest = None
    for block in blocks:
        if rest is not None:
            missing = rows - len(rest)
            rest, block = np.concatenate([rest, block[:missing]]), block[missing:]
            if len(rest) < rows:
                continue
            yield rest
        whole = len(block) - len(block) % rows
        yield from (block[start : start + rows] for start in range(0, whole, rows))
        rest = block[whole:] if whole < len(block) else None
    if rest is not None:
        yield rest
