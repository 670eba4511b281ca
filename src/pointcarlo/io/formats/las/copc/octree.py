"""Sorts points into the nodes of an octree, in bounded memory.

A node keeps one random point from each cell of a grid over its cube, and hands the rest to its
children. The points of large nodes wait in nameless files, which vanish with the process.
"""

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

MAX_NODE_POINTS = 100_000
GRID = 128
_SMALL_NODE_POINTS = 8192
_BLOCK_BYTES = 1 << 24
_MEMORY_BYTES = 1 << 25
# Keys allow 31 levels. Millions of points at one place would need more if they filled one node on
# each level, so from level 24 they are spread over all eight children. A node there is 0.06 mm wide
# for each kilometre of the survey.
_LEVELS, _SPREADING_LEVEL = 31, 24

# A key is the level, and then x, y and z counted in nodes of that level.
NodeKey = tuple[int, int, int, int]
Node = tuple[NodeKey, np.ndarray]
ROOT = (0, 0, 0, 0)


class Bucket:
    """Keeps rows of bytes in order, in memory while they are few and then on disk."""

    def __init__(self, size: int, folder: Path) -> None:
        self.size, self.folder, self.count = size, folder, 0
        self._blocks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None

    def add(self, block: np.ndarray) -> None:
        self._blocks.append(block)
        self.count += len(block)
        if self.count * self.size > _MEMORY_BYTES:
            self._file = self._file or tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            self._file.writelines(block.ravel().data for block in self._blocks)
            self._blocks.clear()

    def blocks(self) -> Iterator[np.ndarray]:
        if self._file is None:
            self._blocks = [np.concatenate(self._blocks)] if self._blocks[1:] else self._blocks
            yield from self._blocks
            return
        self._file.seek(0)
        while data := self._file.read(_BLOCK_BYTES // self.size * self.size):
            yield np.frombuffer(data, np.uint8).reshape(-1, self.size)

    def close(self) -> None:
        self._blocks.clear()
        if self._file:
            self._file.close()


class Octree(NamedTuple):
    """The root's cube, and the file's scales and offsets."""

    corner: np.ndarray
    side: float
    scales: np.ndarray
    offsets: np.ndarray

    @classmethod
    def around(cls, bounds: np.ndarray, scales: np.ndarray, offsets: np.ndarray) -> "Octree":
        # Odd margins keep points off the faces of nodes, where readers may round the other way.
        step = np.abs(scales)
        side = (np.ptp(bounds, axis=0) + step * np.sqrt(0.5)).max()
        return cls(bounds[0] - step / np.pi, float(side), scales, offsets)

    def nodes(self, bucket: Bucket, key: NodeKey = ROOT) -> Iterator[Node]:
        """Yields the nodes at and under `key`, depth first, each with its points in order."""
        children = [Bucket(bucket.size, bucket.folder) for _ in range(8)]
        try:
            yield key, self._split(bucket, key, children)
            bucket.close()
            level, x, y, z = key
            for child, (i, j, k) in zip(children, product((0, 1), repeat=3), strict=True):
                if child.count:
                    yield from self.nodes(child, (level + 1, 2 * x + i, 2 * y + j, 2 * z + k))
        finally:
            for each in (bucket, *children):
                each.close()

    def _split(self, bucket: Bucket, key: NodeKey, children: list[Bucket]) -> np.ndarray:
        """Returns the node's own points, and adds the others to `children`."""
        if bucket.count <= _SMALL_NODE_POINTS:
            return np.concatenate(list(bucket.blocks()))
        winners = self._sample(bucket, key)
        if winners is not None and bucket.count <= min(2 * len(winners), MAX_NODE_POINTS):
            return np.concatenate(list(bucket.blocks()))
        if winners is None:  # The levels above have taken all that a grid can tell apart.
            stride = max(bucket.count / MAX_NODE_POINTS, 1)
            winners = (np.arange(min(bucket.count, MAX_NODE_POINTS)) * stride).astype(np.int64)

        spreads = key[0] >= _SPREADING_LEVEL and bucket.count > MAX_NODE_POINTS * (_LEVELS - key[0])
        own, start = [], 0
        for block in bucket.blocks():
            if spreads:
                places = np.arange(start, start + len(block)).astype(np.uint8) % 8
            else:
                places = self._cells(block, key, 2).astype(np.uint8)
            first, last = winners.searchsorted([start, start + len(block)])
            places[winners[first:last] - start] = 8
            own.append(block.compress(places == 8, axis=0))
            for place in np.flatnonzero(np.bincount(places)[:8]):
                children[place].add(block.compress(places == place, axis=0))
            start += len(block)
        return np.concatenate(own)

    def _sample(self, bucket: Bucket, key: NodeKey) -> np.ndarray | None:
        """Returns the sorted rows of an even sample, or None if the points are duplicates."""
        cell_side = self.side / 2 ** key[0] / GRID
        if cell_side < np.abs(self.scales).min() / 2 or key[0] >= _SPREADING_LEVEL:
            return None
        rng = np.random.default_rng(key)
        salts = rng.integers(2**64, size=3, dtype=np.uint64) | np.uint64(1)
        # A point's ticket has its row in the low half, and the lowest in a cell wins. The high half
        # comes from its position, so that points at one place stay in their order.
        best = np.full(GRID**3, 2**64 - 1, np.uint64)
        start, first, is_pile = 0, None, True
        for block in bucket.blocks():
            tickets = _hashes(block, salts) >> np.uint64(32) << np.uint64(32)
            tickets |= np.arange(start, start + len(block), dtype=np.uint64)
            np.minimum.at(best, self._cells(block, key, GRID), tickets)
            first = block[0, :12] if first is None else first
            is_pile = is_pile and all((part[:, :12] == first).all() for part in (block[:9], block))
            start += len(block)
        rows = best[best != 2**64 - 1].astype(np.uint32).astype(np.int64)
        if len(rows) > MAX_NODE_POINTS:
            rows = rng.choice(rows, MAX_NODE_POINTS, replace=False)
        return None if is_pile else np.sort(rows)

    def _cells(self, block: np.ndarray, key: NodeKey, grid: int) -> np.ndarray:
        """Returns each point's cell among `grid`³ in the node."""
        per_unit = grid * 2 ** key[0] / self.side
        cells = np.zeros(len(block), np.intp)
        for axis, steps in enumerate(block[:, :12].view("<i4").T):
            place = steps * (self.scales[axis] * per_unit)
            place += (self.offsets[axis] - self.corner[axis]) * per_unit - grid * key[axis + 1]
            cells *= grid
            cells += place.clip(0, grid - 1, out=place).astype(np.intp)
        return cells


def _hashes(block: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Returns a random number for each position. Its high bits are the best mixed."""
    mixed = np.zeros(len(block), np.uint64)
    for steps, salt in zip(block[:, :12].view("<u4").T, salts, strict=True):
        mixed ^= steps
        mixed *= salt
        mixed ^= mixed >> np.uint64(32)
    return mixed * salts[0]
