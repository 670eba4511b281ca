"""Training batches: thinned and augmented crops, packed up to a budget of points."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pointcarlo.data._batch import IGNORED, Batch
from pointcarlo.data._scenes import Scene
from pointcarlo.models._inputs import Inputs, cell_keys, column_offsets

# Lengths in spacings of the finest level.
_INDEX_CELL = 10
_MIN_RADIUS = 40
_MAX_RADIUS = 160

# Batch norm needs several places and densities in a batch.
_CROPS_PER_BATCH = 8
_CROP_POINTS = 20_000
_MAX_CROPS = 64

_THINNED_SHARE = 0.6
_LEAST_KEPT = 0.04
# Points per squared spacing below which a crop is not thinned: little shape would be left.
_THINNEST = 0.04


class CropBatches(torch.utils.data.Dataset[Batch]):
    """`batches[step]` depends on the seed and the step alone, whichever process makes it.

    `augment` receives each crop as a private copy, in float32 round its centre.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        inputs: Inputs,
        *,
        spacing: float,
        batch_points: int,
        seed: int,
        augment: Callable[[Scene, np.random.Generator], Scene],
    ) -> None:
        self._inputs = inputs
        self._augment = augment
        self._spacing = spacing
        self._batch_points = batch_points
        self._crop_points = min(_CROP_POINTS, math.ceil(batch_points / _CROPS_PER_BATCH))
        self._seed = seed
        self._scenes = [_IndexedScene(scene, _INDEX_CELL * spacing) for scene in scenes]

        # Crops centre on a labelled point. The square root favours rare classes and small files.
        self._centres = [
            (indexed, np.flatnonzero(indexed.scene.targets == target))
            for indexed in self._scenes
            for target in np.unique(indexed.scene.targets)
            if target != IGNORED
        ]
        chances = np.sqrt([len(rows) for _, rows in self._centres])
        self._chances = chances / chances.sum()

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self._seed, step])
        crops: list[Scene] = []
        room = self._batch_points
        while room >= self._crop_points and len(crops) < _MAX_CROPS:
            crops.append(self._augment(self._crop(min(room, 2 * self._crop_points), rng), rng))
            room -= len(crops[-1].points)

        features = [self._inputs.features(crop.points, crop.values) for crop in crops]
        sizes = [len(crop.points) for crop in crops]
        return Batch(
            points=torch.from_numpy(np.concatenate([crop.points for crop in crops])),
            cloud_ids=torch.from_numpy(np.repeat(np.arange(len(crops)), sizes)),
            features=torch.from_numpy(np.concatenate(features)),
            targets=torch.from_numpy(np.concatenate([crop.targets for crop in crops])),
            num_clouds=len(crops),
        )

    def _crop(self, max_points: int, rng: np.random.Generator) -> Scene:
        """A randomly thinned disc, the wider the sparser it is, in float32 round its centre."""
        indexed, candidates = self._centres[rng.choice(len(self._centres), p=self._chances)]
        centre = indexed.scene.points[rng.choice(candidates)]
        density = indexed.density_around(centre)
        keep = 1.0
        if rng.random() < _THINNED_SHARE:
            least = min(1.0, max(_LEAST_KEPT, _THINNEST / self._spacing**2 / density))
            keep = least ** rng.random()
        radius = math.sqrt(self._crop_points / (math.pi * density * keep))
        radius = min(max(radius, _MIN_RADIUS * self._spacing), _MAX_RADIUS * self._spacing)

        rows = indexed.rows_around(centre, radius)
        rows = rows[rng.random(len(rows), dtype=np.float32) < keep]
        local = (indexed.scene.points.take(rows, axis=0) - centre).astype(np.float32)
        inside = np.flatnonzero(local[:, 0] ** 2 + local[:, 1] ** 2 <= radius**2)
        if len(inside) > max_points:
            inside = np.sort(rng.choice(inside, max_points, replace=False, shuffle=False))
        return indexed.scene.take(rows[inside])._replace(points=local.take(inside, axis=0))


class _IndexedScene:
    """A scene sorted into squares, so that a crop's cost does not grow with the file."""

    def __init__(self, scene: Scene, cell: float) -> None:
        keys = cell_keys(scene.points, cell)
        order = np.argsort(keys, kind="stable")
        self.scene = scene.take(order)
        self._keys = keys[order]
        self._cell = cell

    def density_around(self, centre: np.ndarray) -> float:
        starts, ends = self._runs(centre, reach=1)
        return float((ends - starts).sum()) / (3 * self._cell) ** 2

    def rows_around(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The rows in a square that covers the disc."""
        starts, ends = self._runs(centre, reach=math.ceil(radius / self._cell))
        return np.concatenate([np.arange(*run) for run in zip(starts, ends, strict=True)])

    def _runs(self, centre: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
        middles = cell_keys(centre[None], self._cell) + column_offsets(reach)
        return (
            np.searchsorted(self._keys, middles - reach),
            np.searchsorted(self._keys, middles + reach, side="right"),
        )
