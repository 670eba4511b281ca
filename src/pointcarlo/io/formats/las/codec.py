"""The program of a helper process, which compresses and decompresses LAZ until its input closes.

It is run by its path and imports only lazrs, so that it starts at once and stays small.
"""

import io
import os
import pickle
import sys

import lazrs

# A chunk is its offset in the file, its size in bytes and its number of points.
Chunk = tuple[int, int, int]

# The process that feeds the network has priority.
_NICENESS = 5


def unpack(source: int, chunks: list[Chunk], scheme: bytes, target: int, offset: int) -> None:
    """Decompresses chunks from one open file into another."""
    for start, length, count in chunks:
        points = decode(os.pread(source, length, start), scheme, [(count, length)])
        rest = memoryview(points)
        while rest:
            written = os.pwrite(target, rest, offset)
            rest, offset = rest[written:], offset + written


def encode(points: bytes, scheme: bytes) -> tuple[bytes, list[tuple[int, int]], bool]:
    """Returns the chunks, their table, and whether they decompress to the same points."""
    vlr = lazrs.LazVlr(scheme)
    size, step = vlr.item_size(), vlr.chunk_size() * vlr.item_size()
    parts, table, is_same = [], [], True
    for start in range(0, len(points), step):
        plain = points[start : start + step]
        stream = lazrs.compress_points(vlr, plain, False)
        ((_, length),) = lazrs.read_chunk_table(io.BytesIO(stream), vlr)
        parts.append(stream[8 : 8 + length])  # The table's offset comes first.
        table.append((len(plain) // size, length))
        is_same &= decode(parts[-1], scheme, table[-1:]) == plain
    return b"".join(parts), table, is_same


def decode(data: bytes, scheme: bytes, table: list[tuple[int, int]]) -> bytearray:
    points = bytearray(sum(count for count, _ in table) * lazrs.LazVlr(scheme).item_size())
    lazrs.decompress_points_with_chunk_table(data, scheme, points, table)
    return points


def _serve() -> None:
    os.nice(_NICENESS)
    while True:
        try:
            name, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        result = failure = None
        try:
            result = globals()[name](*arguments)
        except BaseException as error:  # A panic in lazrs is not an Exception.
            failure = str(error) or type(error).__name__
        pickle.dump((result, failure), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
