"""Labelling a stored file block by block, with margins from the files around it."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np

from pointcarlo.data._tiles import cut_into_tiles
from pointcarlo.inference._ahead import map_ahead
from pointcarlo.inference._segment import Progress, Segmenter, check_tile_points
from pointcarlo.inference._store import Store


class Labels(NamedTuple):
    """One row per point of the file. Confidence is 0 where the model did not choose the code."""

    codes: np.ndarray
    labelled: np.ndarray
    confidence: np.ndarray | None

    def named_confidence(self, field: str | None) -> tuple[str, np.ndarray] | None:
        return None if field is None or self.confidence is None else (field, self.confidence)


class _Tile(NamedTuple):
    points: np.ndarray
    features: np.ndarray
    inner: np.ndarray
    records: np.ndarray
    """Those of the inner points."""


def label_store(
    segmenter: Segmenter,
    own: Store,
    around: Sequence[Store] = (),
    *,
    with_confidence: bool,
    progress: Progress | None,
) -> Labels:
    possible = [*segmenter.description.codes, *own.kept_codes]
    codes = np.array(possible, np.uint8 if 0 <= min(possible) <= max(possible) < 256 else np.int32)
    labels = Labels(
        np.zeros(own.count, codes.dtype),
        np.zeros(own.count, bool),
        np.zeros(own.count, np.float16) if with_confidence else None,
    )
    done = 0
    blocks = _plan_blocks(segmenter, own, around)
    # One thread keeps ahead of a network on the CPU, and each holds a tile in memory.
    threads = None if segmenter.is_on_gpu else 1
    for tiles in map_ahead(lambda block: _tiles_of(block, segmenter, own, around), blocks, threads):
        for points, features, inner, records in tiles:
            if progress:
                progress(done / own.count, f"{own.name}: {done:,} of {own.count:,} points")
            best, confidence = segmenter.best_classes(points, features, inner)
            chosen, rows = codes[best], records["row"].astype(np.int64)
            if own.kept_codes:
                chosen = np.where(records["is_kept"], records["code"], chosen)
                confidence[records["is_kept"]] = 0
            labels.codes[rows], labels.labelled[rows] = chosen, True
            if labels.confidence is not None:
                labels.confidence[rows] = confidence
            done += len(rows)
    if progress:
        progress(1.0, f"{own.name}: {done:,} points")
    return labels


def _plan_blocks(segmenter: Segmenter, own: Store, around: Sequence[Store]) -> Iterator[np.ndarray]:
    """The first and last square of rectangles that, with their margin, fit in one tile."""
    squares, numbers = zip(*(store.cell_counts() for store in (own, *around)), strict=True)
    cells, counts = np.concatenate(squares, dtype=np.float64), np.concatenate(numbers)
    is_own = np.arange(len(cells)) < len(squares[0])
    blocks = []
    for rows, inner in cut_into_tiles(
        cells, margin=1, max_points=segmenter.tile_points, weights=counts, wanted=is_own
    ):
        # A block is not cut below two squares a side, and a tile may be a fourth of that.
        check_tile_points(int(counts[rows].sum()) // 4)
        chosen = cells[rows[inner]]
        blocks.append(np.array([chosen.min(axis=0), chosen.max(axis=0)], np.int64))
    return iter(blocks)


def _tiles_of(
    block: np.ndarray, segmenter: Segmenter, own: Store, around: Sequence[Store]
) -> Iterator[_Tile]:
    """Reads and prepares the block at once. Its tiles, usually one, are copied out on demand."""
    description = segmenter.description
    rings = math.ceil(segmenter.reach / description.scenes.margin)
    parts = [store.read(block[0] - rings, block[1] + rings) for store in (own, *around)]
    points = np.concatenate([part["point"] for part in parts])
    values = np.concatenate([part["values"] for part in parts])
    records = parts[0]
    wanted = np.arange(len(points)) < len(records)
    for cell, (first, last) in zip(own.cells_of(points).T, block.T, strict=True):
        wanted &= (cell >= first) & (cell <= last)
    features = description.inputs.features(points, values)

    def copied(rows: np.ndarray, inner: np.ndarray) -> _Tile:
        own_records = records.take(rows[inner])
        return _Tile(points.take(rows, axis=0), features.take(rows, axis=0), inner, own_records)

    tiles = starmap(copied, segmenter.tiles(points, wanted))
    return chain([next(tiles)], tiles)
