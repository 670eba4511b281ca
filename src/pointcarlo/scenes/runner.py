"""Running a network over a survey: block by block from the store, and tile by tile in a block."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointcarlo._classes import GROUND
from pointcarlo._device import Device, pick_device
from pointcarlo._progress import Progress
from pointcarlo._threads import map_ahead
from pointcarlo.checkpoint import Model
from pointcarlo.checkpoint.config import SceneSetup
from pointcarlo.models._embeddings import WithEmbeddings
from pointcarlo.models._registry import is_built_in
from pointcarlo.models._unet import Context, UNet
from pointcarlo.models._voxels import voxel_sample
from pointcarlo.scenes import ground
from pointcarlo.scenes.frames import needs_local_coordinates
from pointcarlo.scenes.store import StoredScene
from pointcarlo.scenes.survey import Site
from pointcarlo.scenes.tiles import cut_into_tiles
from pointcarlo.structures import Clouds

# Turns a tile's outputs [N, outputs] into results of N rows each, on the network's device.
Decode = Callable[[Tensor], Sequence[Tensor]]

_TILE_POINTS = {"cpu": 1_250_000, "cuda": 2_000_000}
MAX_TILE_POINTS = 10_000_000
# On the CPU, the features of this many points stay in the cache and in memory that is reused.
_PART_POINTS = {"cpu": 65_536, "cuda": 1_000_000}
# Each holds a block in memory. This many keep ahead of the network.
_READERS = {"cpu": 1, "cuda": 2}
_DENSE_POINTS_PER_SQUARED_SPACING = 4
# In spacings: about as wide as a training crop.
_LOCAL_TILE = 80
# A deep network's tiles take this many margins, where their block holds that much. Small tiles,
# which are all edge, need it to agree with large ones.
_DEEP_MARGIN = 1.5


class _Block(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    wanted: int
    """The block's own points come first. The rest are its surroundings."""
    records: np.ndarray
    """Of the wanted points, and then of those that are hidden from the network."""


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
        self._config, self._setup = model._config, model._config.scenes
        self._decode, self._embeddings = decode, embeddings
        self._device = pick_device(device)
        self._tile_points = _TILE_POINTS[self._device.type]
        network = model._copy_for(self._device)
        self._is_local = not is_built_in(type(network)) and needs_local_coordinates(
            network, self._config, self._device
        )
        self._tile_size = tile_size or (
            _LOCAL_TILE * self._setup.spacing if self._is_local else math.inf
        )
        self._unet = network if type(network) is UNet else None
        self._voxel = self._unet._voxel if self._unet else None
        self._network = WithEmbeddings(network) if embeddings else network

    def blocks(
        self,
        site: Site,
        progress: Progress,
        hidden: Sequence[int] = (),
        only: np.ndarray | None = None,
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """The store's records of a file, a block at a time, and the results for them.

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
        read, readers = partial(self._read_block, site, hidden), _READERS[self._device.type]
        for points, values, wanted, records in map_ahead(
            read, self._plan_blocks(site, only), readers
        ):
            results = self.run(points, values, wanted, advance)
            if unseen := len(records) - wanted:
                results = [
                    np.r_[part, np.zeros_like(part, shape=(unseen, *part.shape[1:]))]
                    for part in results
                ]
                advance(unseen)
            yield records, results

    @torch.no_grad()
    def run(
        self,
        points: np.ndarray,
        values: np.ndarray,
        wanted: int,
        on_tile: Callable[[int], None] = lambda count: None,
    ) -> list[np.ndarray]:
        """The results for the first `wanted` points. The others serve only as margin."""
        # Coordinates stay float64 and unshifted: sampling goes by their values, so overlapping
        # tiles choose the same points.
        positions = torch.from_numpy(points).to(self._device)
        features = self._config.inputs.features(
            positions, torch.from_numpy(values).to(self._device)
        )
        context = None
        if self._unet and self._voxel and wanted:
            context = self._unet._context_of(Clouds(positions))
        results: list[Tensor] = []
        for rows, is_inner in cut_into_tiles(
            positions,
            margin=self._setup.margin * (_DEEP_MARGIN if self._voxel else 1),
            max_side=self._tile_size,
            max_points=self._tile_points,
            wanted=wanted,
        ):
            _check_tile_points(len(rows))
            inner = is_inner.nonzero()[:, 0]
            tile = positions.index_select(0, rows), features.index_select(0, rows)
            own, parts = rows[inner], self._results(self._checked_outputs(*tile, inner, context))
            results = results or [part.new_empty(wanted, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[own] = part
            on_tile(len(inner))
        results = results or self._results(features.new_empty(0, self._config.num_outputs))
        return [result.cpu().numpy() for result in results]

    def _results(self, outputs: Tensor) -> list[Tensor]:
        count = self._config.num_outputs
        return [*self._decode(outputs[:, :count]), *[outputs[:, count:]] * self._embeddings]

    def _checked_outputs(
        self, points: Tensor, features: Tensor, inner: Tensor, context: Context | None
    ) -> Tensor:
        if not self._setup.checked_ground:
            return self._outputs(points, features, inner, context).float()
        plan, reach = points[:, :2], ground.REACH * self._setup.spacing
        lower, upper = plan[inner].aminmax(dim=0)
        near = ((plan >= lower - reach) & (plan <= upper + reach)).all(dim=1).nonzero()[:, 0]
        outputs, codes = self._outputs(points, features, near, context).float(), self._config.codes
        scores = outputs[:, : len(codes)]
        ground.check_ground(points[near], scores, codes.index(GROUND), self._setup.spacing)
        return outputs[torch.searchsorted(near, inner)]

    def _outputs(
        self, points: Tensor, features: Tensor, inner: Tensor, context: Context | None
    ) -> Tensor:
        """The network's result at the `inner` rows of one tile."""
        if self._is_local:
            points = (points - points[inner].mean(dim=0)).float()
        if self._unet is None:
            return self._network(features, Clouds(points))[inner]
        parts = inner.split(_PART_POINTS[self._device.type])
        scores = self._unet._scores_in_parts(features, Clouds(points), parts, context)
        if isinstance(self._network, WithEmbeddings):
            return torch.cat([self._network.of(scores.__next__) for _ in parts])
        return torch.cat([*scores])

    def _plan_blocks(self, site: Site, only: np.ndarray | None) -> list[np.ndarray]:
        """The first and last cell of rectangles that, with their margin, fit in one tile."""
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
            cells, margin=1, max_points=self._tile_points, weights=costs, wanted=is_wanted.sum()
        ):
            # A block is not cut below two cells a side, and a tile may be a fourth of that.
            _check_tile_points(int(counts[rows].sum()) // 4)
            blocks.append(torch.stack(cells[rows[inner]].aminmax(dim=0)).long().numpy())
        return blocks

    def _read_block(self, site: Site, hidden: Sequence[int], block: np.ndarray) -> _Block:
        wider = self._widened(block, self._setup.reach(self._config.inputs))
        parts = [site.own.read(block), site.own.read(wider, hole=block)]
        parts += [scene.read(wider) for scene in site.around]
        records = parts[0]
        if hidden:
            unseen = records[np.isin(records["label"], hidden)]
            parts = [_without(hidden, part) for part in parts]
            records = np.concatenate([parts[0], unseen])
        for scene in (site.own, *site.around) if self._voxel else ():
            parts += self._far_samples(scene, hidden, block, wider)
        points, values = (np.concatenate([p[name] for p in parts]) for name in ("point", "values"))
        return _Block(points, values, len(parts[0]), records)

    def _far_samples(
        self, scene: StoredScene, hidden: Sequence[int], block: np.ndarray, near: np.ndarray
    ) -> Iterator[np.ndarray]:
        """All that the context branch would take of the points beyond the `near` cells."""
        assert self._voxel
        for records in scene.read_in_parts(self._widened(block, self._setup.context), near):
            records = _without(hidden, records)
            points = torch.from_numpy(records["point"].T.copy()).to(self._device).T
            yield records.take(voxel_sample(points, self._voxel).cpu().numpy())

    def _widened(self, block: np.ndarray, metres: float) -> np.ndarray:
        return block + math.ceil(metres / self._setup.cell) * np.array([[-1], [1]])


def _without(labels: Sequence[int], records: np.ndarray) -> np.ndarray:
    return records[~np.isin(records["label"], labels)] if labels else records


def _check_tile_points(count: int) -> None:
    if count > MAX_TILE_POINTS:
        raise ValueError(
            f"a tile and its margin hold {count:,} points, past the limit of "
            f"{MAX_TILE_POINTS:,}; check the units, choose a smaller tile size, or thin the file"
        )
