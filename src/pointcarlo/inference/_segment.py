"""Running a segmentation network over any number of points, tile by tile."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pointcarlo.checkpoint import Model
from pointcarlo.data._files import Source
from pointcarlo.data._tiles import cut_into_tiles
from pointcarlo.inference._device import Device, pick_device
from pointcarlo.models._description import Description
from pointcarlo.models._unet import UNet
from pointcarlo.structures import Clouds

# Called with the fraction done and a line of text about it.
Progress = Callable[[float, str], None]

_TILE_POINTS = {"cpu": 1_250_000, "cuda": 2_000_000}
# On the CPU, the features of this many points stay in the cache and in memory that is reused.
_PART_POINTS = {"cpu": 65_536, "cuda": 1_000_000}
# A file that is read whole goes to the device in blocks of this many tiles.
_TILES_AT_ONCE = 4
MAX_TILE_POINTS = 10_000_000


def check_tile_points(count: int) -> None:
    if count > MAX_TILE_POINTS:
        raise ValueError(
            f"a tile and its margin hold {count:,} points, past the limit of "
            f"{MAX_TILE_POINTS:,}; check the units, choose a smaller tile size, or thin the file"
        )


def check_tile_size(tile_size: float | None, description: Description) -> None:
    # Below this, nearly all of the work would go into margins.
    least = description.scenes.margin / 4
    if tile_size is not None and not tile_size >= least:
        raise ValueError(f"the tile size must be at least {least:g} m, not {tile_size:g}")


def reach_of(description: Description) -> float:
    """A point in the margin takes its heights from up to two squares farther out."""
    return description.scenes.margin + 2 * max(description.inputs.height_cells, default=0)


def point_counter(progress: Progress | None, name: str, total: int) -> Callable[[int], None]:
    """Reports the start, and returns a function to call with each count of finished points."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress and total:
            progress(done / total, f"{name}: {done:,} of {total:,} points")

    advance(0)
    return advance


class Segmenter:
    """A copy of a model on a device. The caller's model keeps its own device and mode."""

    def __init__(self, model: Model, device: Device, tile_size: float | None = None) -> None:
        self.description = model._description
        check_tile_size(tile_size, self.description)
        self._tile_size = tile_size
        self._device = pick_device(device)
        self._network = copy.deepcopy(model.network).to(self._device).eval()
        self.tile_points = _TILE_POINTS[self._device.type]
        self.reach = reach_of(self.description)
        self.is_on_gpu = self._device.type == "cuda"

    def label(
        self, source: Source, progress: Progress | None = None, units: str | None = None
    ) -> np.ndarray:
        """The class code of each point of `source` that has a finite position."""
        values = source.values(self.description.inputs.defaults)
        points = source.metres(self.description.scenes.decimals, units)
        best = np.empty(len(points), np.int32)
        advance = point_counter(progress, source.name, len(points))
        for rows, is_inner in cut_into_tiles(
            torch.from_numpy(points),
            margin=self.reach,
            max_points=_TILES_AT_ONCE * self.tile_points,
        ):
            own, around = rows[is_inner].numpy(), rows[~is_inner].numpy()
            block = np.concatenate([own, around])
            best[own], _ = self.best_classes(points[block], values[block], len(own), advance)
        return np.array(self.description.codes, np.int32)[best]

    @torch.no_grad()
    def best_classes(
        self,
        points: np.ndarray,
        values: np.ndarray,
        wanted: int | None = None,
        on_tile: Callable[[int], None] = lambda count: None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The index of each point's best class, and its probability.

        Points after the first `wanted` serve only as margin. `on_tile` gets each tile's count.
        """
        # Coordinates stay float64 and unshifted: sampling goes by their values, so overlapping
        # tiles choose the same points.
        positions = torch.from_numpy(points).to(self._device)
        raw = torch.from_numpy(values).to(self._device)
        features = self.description.inputs.features(positions, raw)
        wanted = len(points) if wanted is None else wanted
        best = positions.new_empty(wanted, dtype=torch.int32)
        confidence = positions.new_empty(wanted, dtype=torch.float16)
        for rows, is_inner in cut_into_tiles(
            positions,
            margin=self.description.scenes.margin,
            max_side=self._tile_size or math.inf,
            max_points=self.tile_points,
            wanted=wanted,
        ):
            check_tile_points(len(rows))
            inner = is_inner.nonzero()[:, 0]
            tile = positions.index_select(0, rows), features.index_select(0, rows)
            scores, own = self._scores(*tile, inner), rows[inner]
            highest, chosen = scores.max(dim=1, keepdim=True)
            best[own] = chosen[:, 0].int()
            confidence[own] = (1 / (scores - highest).exp().sum(dim=1)).half()
            on_tile(len(inner))
        return best.cpu().numpy(), confidence.cpu().numpy()

    def _scores(self, points: Tensor, features: Tensor, inner: Tensor) -> Tensor:
        """The network's result at the `inner` rows of one tile."""
        if not isinstance(self._network, UNet):
            return self._network(features, Clouds(points))[inner]
        parts = inner.split(_PART_POINTS[self._device.type])
        return torch.cat([*self._network._scores_in_parts(features, Clouds(points), parts)])
