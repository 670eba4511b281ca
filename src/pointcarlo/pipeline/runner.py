"""Running a network over a survey: block by block from the store, and tile by tile in a block."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointcarlo.device import Device, pick_device
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import SceneSetup
from pointcarlo.ops import bounding_boxes
from pointcarlo.pipeline.network import TileNetwork
from pointcarlo.progress import Progress
from pointcarlo.survey.blocks import BlockReader
from pointcarlo.survey.files import Site
from pointcarlo.survey.tiles import check_tile_points, cut_into_tiles
from pointcarlo.threads import map_ahead

# Turns a tile's outputs [N, outputs] into results of N rows each, on the network's device.
Decode = Callable[[Tensor], Sequence[Tensor]]

_TILE_POINTS = {"cpu": 1_250_000, "cuda": 2_000_000}
# On a GPU with this much memory, the U-Net gets tiles of twice as many points.
_LARGE_GPU_BYTES = 30 << 30
# Each holds a block in memory. This many keep ahead of the network.
_READERS = {"cpu": 1, "cuda": 2}
_WARM_UP_POINTS = 50_000


class Labelled(NamedTuple):
    """The store's records in one block, and the results for them."""

    records: np.ndarray
    results: list[np.ndarray]
    finished: int
    """Later blocks have none of the file's rows before this one."""


def check_tile_size(tile_size: float | None, setup: SceneSetup) -> None:
    # Below this, nearly all of the work would go into margins.
    least = setup.margin / 4
    if tile_size is not None and not tile_size >= least:
        raise ValueError(f"the tile size must be at least {least:g} m, not {tile_size:g}")


class SceneRunner:
    """A copy of a model's network on a device. Embeddings come as a last result, if asked for."""

    def __init__(
        self,
        model: Model,
        device: Device,
        decode: Decode,
        tile_size: float | None = None,
        embeddings: bool = False,
    ) -> None:
        self._config, self._decode, self._embeddings = model._config, decode, embeddings
        self._device = pick_device(device)
        self._network = TileNetwork(model, self._device, embeddings)
        self._tile_size = tile_size or self._network.max_side
        self._tile_points = _TILE_POINTS[self._device.type]
        if self._device.type == "cuda" and self._network.is_unet:
            memory = torch.cuda.get_device_properties(self._device).total_memory
            self._tile_points *= 2 if memory >= _LARGE_GPU_BYTES else 1
        self._reader = BlockReader(
            self._config, self._device, self._tile_points, self._network.voxel
        )

    def blocks(
        self,
        site: Site,
        progress: Progress,
        hidden: Sequence[int] = (),
        only: np.ndarray | None = None,
    ) -> Iterator[Labelled]:
        """A file's blocks, as nearly as may be in the order of its points.

        The network does not see points with a `hidden` label, and their results are 0. `only`
        tells which of the file's occupied cells are needed, if not all.
        """
        done, total = 0, len(site.own)

        def advance(count: int) -> None:
            nonlocal done
            done += count
            progress(
                done / total if total else 1, f"{site.file.name}: {done:,} of {total:,} points"
            )

        advance(0)
        read, readers = partial(self._reader.read, site, hidden), _READERS[self._device.type]
        plan = [(site.own.first_row(cells), cells) for cells in self._reader.plan(site, only)]
        plan.sort(key=lambda block: block[0])
        ends = iter([*(first for first, _ in plan[1:]), site.file.count])
        for points, values, wanted, records in map_ahead(read, [b for _, b in plan], readers):
            results = self.run(points, values, wanted, advance)
            if unseen := len(records) - wanted:
                results = [
                    np.r_[part, np.zeros_like(part, shape=(unseen, *part.shape[1:]))]
                    for part in results
                ]
                advance(unseen)
            yield Labelled(records, results, next(ends))

    def warm_up(self) -> None:
        """Loads Numba, or a GPU's kernels, which would else hold up the first tile."""
        if self._device.type == "cpu":
            bounding_boxes(torch.zeros(1, 3, dtype=torch.float64, device="cpu"))
        elif self._network.is_unet:
            sides = self._config.scenes.spacing * np.array([100, 100, 2])
            points = np.random.default_rng(0).random((_WARM_UP_POINTS, 3)) * sides
            values = np.zeros((len(points), len(self._config.inputs.fields)), np.float32)
            self.run(points, values, len(points))

    @torch.no_grad()
    def run(
        self,
        points: np.ndarray | Tensor,
        values: np.ndarray | Tensor,
        wanted: int,
        on_tile: Callable[[int], None] = lambda count: None,
    ) -> list[np.ndarray]:
        """The results for the first `wanted` points. The others serve only as margin."""
        # Coordinates stay float64 and unshifted: sampling goes by their values, so overlapping
        # tiles choose the same points.
        points, values = (torch.as_tensor(each, device=self._device) for each in (points, values))
        features = self._config.inputs.features(points, values)
        context = self._network.context_of(points) if wanted else None
        results: list[Tensor] = []
        for rows, is_inner in cut_into_tiles(
            points,
            margin=self._network.margin,
            max_side=self._tile_size,
            max_points=self._tile_points,
            wanted=wanted,
        ):
            check_tile_points(len(rows))
            inner = is_inner.nonzero()[:, 0]
            tile = points.index_select(0, rows), features.index_select(0, rows)
            own, parts = rows[inner], self._results(self._network.outputs(*tile, inner, context))
            results = results or [part.new_empty(wanted, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[own] = part
            on_tile(len(inner))
        results = results or self._results(features.new_empty(0, self._config.num_outputs))
        return [result.cpu().numpy() for result in results]

    def _results(self, outputs: Tensor) -> list[Tensor]:
        count = self._config.num_outputs
        return [*self._decode(outputs[:, :count]), *[outputs[:, count:]] * self._embeddings]
