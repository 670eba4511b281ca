"""Running a segmentation network over any number of points, tile by tile."""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from pointcarlo.checkpoint import Model
from pointcarlo.data._files import Source
from pointcarlo.data._tiles import Tile, cut_into_tiles
from pointcarlo.inference._device import Device, pick_device
from pointcarlo.models._description import Description
from pointcarlo.structures import Clouds

# Called with the fraction done and a line of text about it.
Progress = Callable[[float, str], None]

_TILE_POINTS = {"cpu": 750_000, "cuda": 2_000_000}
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
        report = progress and (lambda fraction, text: progress(fraction, f"{source.name}: {text}"))
        return np.array(self.description.codes, np.int32)[self.indices(points, values, report)]

    def indices(
        self, points: np.ndarray, values: np.ndarray, progress: Progress | None = None
    ) -> np.ndarray:
        """The index of the best class for each point, from coordinates in the model's units."""
        features = self.description.inputs.features(points, values)
        best = np.empty(len(points), np.int64)
        done = 0
        for rows, inner in self.tiles(points):
            if progress:
                progress(done / len(points), f"{done:,} of {len(points):,} points")
            best[rows[inner]] = self.best_classes(points[rows], features[rows], inner)[0]
            done += int(inner.sum())
        if progress:
            progress(1.0, f"{done:,} points")
        return best

    def tiles(self, points: np.ndarray, wanted: np.ndarray | None = None) -> Iterator[Tile]:
        for tile in cut_into_tiles(
            points,
            margin=self.description.scenes.margin,
            max_side=self._tile_size or math.inf,
            max_points=self.tile_points,
            wanted=wanted,
        ):
            check_tile_points(len(tile.rows))
            yield tile

    @torch.no_grad()
    def best_classes(
        self, points: np.ndarray, features: np.ndarray, inner: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one tile's `inner` points: the index of the best class, and its probability."""
        # Coordinates stay float64 and unshifted: sampling goes by their values, so overlapping
        # tiles choose the same points.
        clouds = Clouds(torch.from_numpy(points).to(self._device))
        scores = self._network(torch.from_numpy(features).to(self._device), clouds)
        scores = scores[torch.from_numpy(inner).to(self._device)]
        highest, best = scores.max(dim=1, keepdim=True)
        confidence = 1 / (scores - highest).exp().sum(dim=1)
        return best[:, 0].cpu().numpy(), confidence.half().cpu().numpy()
