"""Running a segmentation network over any number of points, tile by tile."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch

from pointcarlo.checkpoint import Model
from pointcarlo.data._files import Source
from pointcarlo.data._tiles import cut_into_tiles
from pointcarlo.inference._device import Device, pick_device
from pointcarlo.structures import Clouds

# Called with the fraction done and a line of text about it.
Progress = Callable[[float, str], None]

_TILE_POINTS = {"cpu": 750_000, "cuda": 2_000_000}
MAX_TILE_POINTS = 10_000_000


class Segmenter:
    """A copy of a model on a device. The caller's model keeps its own device and mode."""

    def __init__(self, model: Model, device: Device, tile_size: float | None = None) -> None:
        self.description = model._description
        # Below this, nearly all of the work would go into margins.
        least = self.description.scenes.margin / 4
        if tile_size is not None and not tile_size >= least:
            raise ValueError(f"the tile size must be at least {least:g} m, not {tile_size:g}")
        self._tile_size = tile_size
        self._device = pick_device(device)
        self._network = copy.deepcopy(model.network).to(self._device).eval()

    def label(self, source: Source, progress: Progress | None = None) -> np.ndarray:
        """The class code of each point of `source` that has a finite position."""
        values = source.values(self.description.inputs.defaults)
        points = source.metres(self.description.scenes.decimals)
        report = progress and (lambda fraction, text: progress(fraction, f"{source.name}: {text}"))
        return np.array(self.description.codes, np.int32)[self.indices(points, values, report)]

    def indices(
        self, points: np.ndarray, values: np.ndarray, progress: Progress | None = None
    ) -> np.ndarray:
        """The index of the best class for each point, from coordinates in the model's units."""
        tiles = cut_into_tiles(
            points,
            margin=self.description.scenes.margin,
            max_side=self._tile_size or math.inf,
            max_points=math.inf if self._tile_size else _TILE_POINTS[self._device.type],
        )
        features = self.description.inputs.features(points, values)
        best = np.empty(len(points), np.int64)
        done = 0
        for rows, inner in tiles:
            if len(rows) > MAX_TILE_POINTS:
                raise ValueError(
                    f"a tile and its margin hold {len(rows):,} points, past the limit of "
                    f"{MAX_TILE_POINTS:,}; choose a smaller tile size, or thin the file"
                )
            if progress:
                progress(done / len(points), f"{done:,} of {len(points):,} points")
            best[rows[inner]] = self._label_tile(points[rows], features[rows])[inner]
            done += int(inner.sum())
        if progress:
            progress(1.0, f"{done:,} points")
        return best

    @torch.no_grad()
    def _label_tile(self, points: np.ndarray, features: np.ndarray) -> np.ndarray:
        # Coordinates stay float64 and unshifted: sampling goes by their values, so overlapping
        # tiles choose the same points.
        clouds = Clouds(torch.from_numpy(points).to(self._device))
        scores = self._network(torch.from_numpy(features).to(self._device), clouds)
        return scores.argmax(dim=1).cpu().numpy()
