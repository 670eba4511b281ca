"""Cutting a site into blocks, and reading each from the store with its margin."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from pointcarlo.models.voxels import voxel_sample
from pointcarlo.survey.disk_array import pageable
from pointcarlo.survey.packing import join, unpack
from pointcarlo.survey.site import ADJACENT_ROW, Block, Site, Tiling, Wanted
from pointcarlo.survey.store import Store, StoredScene, cell_keys, keys_of
from pointcarlo.survey.tiles import check_tile_points, cut_into_tiles

# Reads a block, and returns it on the host and, with its margin, on the device.
ReadBlock = Callable[[], tuple[Block, Block | None]]

_DENSE_POINTS_PER_SQUARED_SPACING = 4
# The margin is read this many points at a time: they fit the CPU's cache, or need few launches.
_PART_POINTS = {"cpu": 1 << 18, "cuda": 1 << 20}


class BlockReader:
    """Its blocks may be read from any thread."""

    def __init__(self, tiling: Tiling, device: torch.device) -> None:
        self._tiling, self._device = tiling, device
        # Copies on a stream of their own do not hold up the network. A block's memory goes back
        # to that stream, which is safe once its results have been fetched.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._samples: WeakKeyDictionary[StoredScene, StoredScene] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def prepare(self, site: Site) -> None:
        """Samples the context ahead of the blocks, unless there is only one and it needs none."""
        voxel, most = self._tiling.voxel, self._tiling.max_points
        if voxel and (site.around or len(site.own) > most):
            for scene in (site.own, *site.around):
                self._sample_of(scene, voxel)

    def blocks(self, site: Site, wanted: Wanted | None, to_device: bool) -> list[ReadBlock]:
        """Lists the blocks, as nearly as possible in the order of the file's points.

        By default, they hold all of the file's points and none of the adjacent files'.
        """
        places, numbers = zip(*(s.cell_counts() for s in (site.own, *site.around)), strict=True)
        if wanted is None:
            wanted = [np.full(len(each), not number) for number, each in enumerate(places)]
        rectangles = self._rectangles(places, numbers, np.concatenate(wanted))
        found = [(site.own.first_row(cells, site.count), cells) for cells in rectangles]
        found.sort(key=lambda block: block[0])
        ends = [*(first for first, _ in found[1:]), site.count]
        keys = [
            None if mask.all() else keys_of(each[mask])
            for each, mask in zip(places, wanted, strict=True)
        ]
        present = {code for scene in (site.own, *site.around) for code in scene.labels()}
        hidden = [code for code in self._tiling.hidden if code in present]
        return [
            partial(self._read, site, keys, hidden, cells, end, to_device)
            for (_, cells), end in zip(found, ends, strict=False)
        ]

    def _rectangles(
        self, places: Sequence[np.ndarray], numbers: Sequence[np.ndarray], is_wanted: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yields the first and last cell of each."""
        tiling = self._tiling
        order = np.argsort(~is_wanted, kind="stable")
        cells = torch.from_numpy(np.concatenate(places, dtype=np.float64)[order])
        costs = counts = torch.from_numpy(np.concatenate(numbers)[order])
        if self._device.type == "cpu":
            # The points of a sparse cell count double: the network's coarser levels keep most.
            dense = _DENSE_POINTS_PER_SQUARED_SPACING * (tiling.cell / tiling.spacing) ** 2
            costs = counts.maximum((2 * counts).clamp(max=round(dense)))
        for rows, inner in cut_into_tiles(
            cells, margin=1, max_points=tiling.max_points, weights=costs, wanted=is_wanted.sum()
        ):
            # A block is not cut below two cells a side, and a tile may be a fourth of that.
            check_tile_points(int(counts[rows].sum()) // 4)
            yield torch.stack(cells[rows[inner]].aminmax(dim=0)).long().numpy()

    def _read(
        self,
        site: Site,
        keys: Sequence[np.ndarray | None],
        hidden: Sequence[int],
        cells: np.ndarray,
        finished: int,
        to_device: bool,
    ) -> tuple[Block, Block | None]:
        """On the host, the hidden points follow those that go to the device."""
        chosen, others = [], []
        for scene, wanted in zip((site.own, *site.around), keys, strict=True):
            records = scene.read(cells)
            if wanted is not None and len(records):
                is_wanted = np.isin(cell_keys(records["point"], scene.store.cell), wanted)
                others.append(records.compress(~is_wanted))
                records = records.compress(is_wanted)
            if scene is not site.own:
                records["row"] = ADJACENT_ROW
            chosen += [records] if len(records) else []
        records = join(chosen)
        seen = _without(hidden, records)
        if len(seen) < len(records):
            records = join([seen, records.compress(np.isin(records["label"], hidden))])
        points, labels, rows = unpack(records)
        is_hidden = np.zeros(len(rows), bool)
        is_hidden[len(seen) :] = True
        columns = {"row": rows, "file_label": labels, "is_hidden": is_hidden}
        block = Block(points, columns, len(rows), finished)
        if not to_device:
            return block, None
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            inside = [seen, *(_without(hidden, each) for each in others)]
            parts = [*map(self._on_device, inside), *self._margin(site, hidden, cells)]
            with_margin, values = map(torch.cat, zip(*parts, strict=True))
        if self._stream:
            self._stream.synchronize()
        return block, Block(with_margin, {"fields": values}, len(seen))

    def _margin(
        self, site: Site, hidden: Sequence[int], cells: np.ndarray
    ) -> Iterator[tuple[Tensor, Tensor]]:
        tiling, scenes = self._tiling, (site.own, *site.around)
        near, far = (
            cells + math.ceil(metres / tiling.cell) * np.array([[-1], [1]])
            for metres in (tiling.margin, tiling.context)
        )
        for scene in scenes:
            yield from self._parts(scene, hidden, near, cells)
        for scene in scenes:
            if tiling.voxel and scene.has_points_in(far, near):
                yield from self._parts(self._sample_of(scene, tiling.voxel), (), far, near)

    def _sample_of(self, scene: StoredScene, voxel: float) -> StoredScene:
        """Returns a point or a few of each voxel. It is made once, since many blocks look at it."""
        if (found := self._samples.get(scene)) is not None:  # the lock may be held for another
            return found
        hidden = [*scene.labels().keys() & {*self._tiling.hidden}]

        def sample(records: np.ndarray) -> np.ndarray:
            records = _without(hidden, records)
            points = torch.from_numpy(unpack(records)[0])
            return records.take(voxel_sample(points, voxel).numpy())

        with self._lock:
            if scene not in self._samples:
                store = Store.like(scene.store)
                parts = [store.write(records) for records in scene.map(sample) if len(records)]
                self._samples[scene] = StoredScene(store, parts)
            return self._samples[scene]

    def _parts(
        self, scene: StoredScene, hidden: Sequence[int], cells: np.ndarray, hole: np.ndarray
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


def _pinned(size: int) -> np.ndarray:
    """Torch reuses this memory, and a GPU fetches it with no copy on the host."""
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()


def _without(labels: Sequence[int], records: np.ndarray) -> np.ndarray:
    if labels and (is_hidden := np.isin(records["label"], labels)).any():
        return records.compress(~is_hidden)
    return records
