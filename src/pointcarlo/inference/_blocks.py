"""Labelling a stored file block by block, with margins from the files around it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointcarlo.data._tiles import cut_into_tiles
from pointcarlo.inference._ahead import map_ahead
from pointcarlo.inference._segment import Progress, Segmenter, check_tile_points, point_counter
from pointcarlo.inference._store import Store
from pointcarlo.models._description import SceneSetup

# Each holds a block in memory. This many keep ahead of the network.
_READERS_FOR_A_GPU = 2
_DENSE_POINTS_PER_SQUARED_SPACING = 4


class Labels(NamedTuple):
    """One row per point of the file. Confidence is 0 where the model did not choose the code."""

    codes: np.ndarray
    labelled: np.ndarray
    confidence: np.ndarray | None

    def named_confidence(self, field: str | None) -> tuple[str, np.ndarray] | None:
        return None if field is None or self.confidence is None else (field, self.confidence)


class _Block(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    records: np.ndarray
    """Those of the block's own points, which come first. The rest are its surroundings."""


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
    advance = point_counter(progress, own.name, own.count)
    rings = math.ceil(segmenter.reach / segmenter.description.scenes.margin)
    read, blocks = partial(_read_block, own, around, rings), _plan_blocks(segmenter, own, around)
    readers = _READERS_FOR_A_GPU if segmenter.is_on_gpu else 1
    for points, values, records in map_ahead(read, blocks, readers):
        best, confidence = segmenter.best_classes(points, values, len(records), advance)
        chosen, rows = codes.take(best), records["row"].astype(np.int64)
        if own.kept_codes:
            chosen = np.where(records["is_kept"], records["code"], chosen)
            confidence[records["is_kept"]] = 0
        labels.codes[rows], labels.labelled[rows] = chosen, True
        if labels.confidence is not None:
            labels.confidence[rows] = confidence
    if progress:
        progress(1.0, f"{own.name}: {np.count_nonzero(labels.labelled):,} points")
    return labels


def _plan_blocks(segmenter: Segmenter, own: Store, around: Sequence[Store]) -> list[np.ndarray]:
    """The first and last square of rectangles that, with their margin, fit in one tile."""
    squares, numbers = zip(*(store.cell_counts() for store in (own, *around)), strict=True)
    cells = torch.from_numpy(np.concatenate(squares, dtype=np.float64))
    counts = torch.from_numpy(np.concatenate(numbers))
    costs = (
        counts if segmenter.is_on_gpu else _costs_in_memory(counts, segmenter.description.scenes)
    )
    blocks = []
    for rows, inner in cut_into_tiles(
        cells, margin=1, max_points=segmenter.tile_points, weights=costs, wanted=len(squares[0])
    ):
        # A block is not cut below two squares a side, and a tile may be a fourth of that.
        check_tile_points(int(counts[rows].sum()) // 4)
        blocks.append(torch.stack(cells[rows[inner]].aminmax(dim=0)).long().numpy())
    return blocks


def _costs_in_memory(counts: Tensor, scenes: SceneSetup) -> Tensor:
    """The points of a sparse square count double: the network's coarser levels keep most."""
    dense = round(_DENSE_POINTS_PER_SQUARED_SPACING * (scenes.margin / scenes.spacing) ** 2)
    return counts.maximum((2 * counts).clamp(max=dense))


def _read_block(own: Store, around: Sequence[Store], rings: int, block: np.ndarray) -> _Block:
    wider = block + np.array([[-rings], [rings]])
    parts = [own.read(block), own.read(wider, hole=block), *(store.read(wider) for store in around)]
    points, values = (
        np.concatenate([part[name] for part in parts]) for name in ("point", "values")
    )
    return _Block(points, values, parts[0])
