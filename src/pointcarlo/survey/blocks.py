"""Blocks: rectangles of a survey's cells, which go to a device with their surroundings."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointcarlo.model_file.config import Config
from pointcarlo.models.voxels import voxel_sample
from pointcarlo.survey.disk_array import pageable
from pointcarlo.survey.files import Site
from pointcarlo.survey.store import StoredScene
from pointcarlo.survey.tiles import check_tile_points, cut_into_tiles

_DENSE_POINTS_PER_SQUARED_SPACING = 4
# The surroundings are read this many points at a time: in the CPU's cache, or in few launches.
_PART_POINTS = {"cpu": 1 << 18, "cuda": 1 << 20}


class Block(NamedTuple):
    points: Tensor
    values: Tensor
    wanted: int
    """The block's own points come first. The rest are its surroundings."""
    records: np.ndarray
    """Of the wanted points, and then of those that are hidden from the network."""


class BlockReader:
    """`voxel` is that of the network's context branch, if it has one."""

    def __init__(
        self, config: Config, device: torch.device, max_points: float, voxel: float | None
    ) -> None:
        self._setup, self._reach = config.scenes, config.scenes.reach(config.inputs)
        self._device, self._max_points, self._voxel = device, max_points, voxel
        # Copies on a stream of their own do not hold up the network. A block's memory goes back
        # to that stream, which is safe once its results have been fetched.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def plan(self, site: Site, only: np.ndarray | None = None) -> list[np.ndarray]:
        """The first and last cell of rectangles that, with their margin, fit in one tile.

        `only` tells which of the file's occupied cells are needed, if not all.
        """
        places, numbers = zip(*(s.cell_counts() for s in (site.own, *site.around)), strict=True)
        is_wanted = np.zeros(sum(map(len, places)), bool)
        is_wanted[: len(places[0])] = True if only is None else only
        order = np.argsort(~is_wanted, kind="stable")
        cells = torch.from_numpy(np.concatenate(places, dtype=np.float64)[order])
        costs = counts = torch.from_numpy(np.concatenate(numbers)[order])
        if self._device.type == "cpu":
            # The points of a sparse cell count double: the network's coarser levels keep most.
            dense = (
                _DENSE_POINTS_PER_SQUARED_SPACING * (self._setup.cell / self._setup.spacing) ** 2
            )
            costs = counts.maximum((2 * counts).clamp(max=round(dense)))
        blocks = []
        for rows, inner in cut_into_tiles(
            cells, margin=1, max_points=self._max_points, weights=costs, wanted=is_wanted.sum()
        ):
            # A block is not cut below two cells a side, and a tile may be a fourth of that.
            check_tile_points(int(counts[rows].sum()) // 4)
            blocks.append(torch.stack(cells[rows[inner]].aminmax(dim=0)).long().numpy())
        return blocks

    def read(self, site: Site, hidden: Sequence[int], cells: np.ndarray) -> Block:
        """Without the points that have a `hidden` label. It may be called from any thread."""
        if self._stream is None:
            return self._read(site, hidden, cells)
        with torch.cuda.stream(self._stream):
            block = self._read(site, hidden, cells)
        self._stream.synchronize()
        return block

    def _read(self, site: Site, hidden: Sequence[int], cells: np.ndarray) -> Block:
        records = site.own.read(cells)
        seen = _without(hidden, records)
        if len(seen) < len(records):
            records = np.concatenate([seen, records.compress(np.isin(records["label"], hidden))])
        parts = [self._on_device(seen)]
        near, far = (self._widened(cells, reach) for reach in (self._reach, self._setup.context))
        for scene in (site.own, *site.around):
            parts += self._parts(scene, hidden, near, cells if scene is site.own else None)
        for scene in (site.own, *site.around) if self._voxel else ():
            parts += map(self._far_sample, self._parts(scene, hidden, far, near))
        points, values = map(torch.cat, zip(*parts, strict=True))
        return Block(points, values, len(seen), records)

    def _parts(
        self, scene: StoredScene, hidden: Sequence[int], cells: np.ndarray, hole: np.ndarray | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        allocate = pageable if self._stream is None else _pinned
        for records in scene.read_in_parts(cells, hole, _PART_POINTS[self._device.type], allocate):
            yield self._on_device(_without(hidden, records))

    def _on_device(self, records: np.ndarray) -> tuple[Tensor, Tensor]:
        """The records are copied whole, which is faster than picking their fields on the host."""
        doubles = records.view(np.float64).reshape(len(records), records.itemsize // 8)
        table = torch.from_numpy(doubles).to(self._device)
        table = table if len(table) else table.new_empty(table.shape)  # NumPy's has no strides
        return table[:, :3], table[:, 3:].view(torch.float32)[:, : records["values"].shape[1]]

    def _far_sample(self, part: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """All that the context branch would take of these points."""
        assert self._voxel
        points, values = part
        rows = voxel_sample(points.T.contiguous().T, self._voxel)
        return points[rows], values[rows]

    def _widened(self, cells: np.ndarray, metres: float) -> np.ndarray:
        return cells + math.ceil(metres / self._setup.cell) * np.array([[-1], [1]])


def _pinned(size: int) -> np.ndarray:
    """Torch reuses this memory, and a GPU fetches it with no copy on the host."""
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()


def _without(labels: Sequence[int], records: np.ndarray) -> np.ndarray:
    if labels and (is_hidden := np.isin(records["label"], labels)).any():
        return records.compress(~is_hidden)
    return records
