"""Training batches: thinned and augmented crops, packed up to a budget of points."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pointcarlo.model_file.inputs import Inputs
from pointcarlo.models.batch import Batch
from pointcarlo.survey.scene import Scene
from pointcarlo.survey.store import StoredScene
from pointcarlo.training.augment.context import log_uniform

# Lengths in spacings of the finest level.
_MIN_RADIUS = 40
_MAX_RADIUS = 300

# Batch norm needs several places and densities in a batch.
_CROPS_PER_BATCH = 8
_CROP_POINTS = 20_000
_MAX_CROPS = 64

# With surroundings, a crop's own disc may be smaller, and its points vary by these factors.
_MIN_CORE_RADIUS = 24
_CORE_SIZES = 0.6, 2.5
# At a distance d, the surroundings keep about this share of a crop's points per d².
_SURROUNDING_SHARE = 0.04

_THINNED_SHARE = 0.6
_LEAST_KEPT = 0.015
# Points per squared spacing below which a crop is not thinned: little shape would be left.
_THINNEST = 0.07


class CropBatches(torch.utils.data.Dataset[Batch]):
    """`batches[step]` depends on the seed and the step alone, whichever process makes it.

    Crops centre on points of the `groups`. `prepare` receives each as a private copy, in float32
    round its centre, to augment it and to turn its labels into targets.

    For a deep network, ever sparser points surround each crop, out to `context` metres. A crop
    runs on into the scenes that `adjacent` lists for its own.
    """

    def __init__(
        self,
        scenes: Sequence[StoredScene],
        inputs: Inputs,
        *,
        spacing: float,
        batch_points: int,
        seed: int,
        groups: Sequence[int],
        prepare: Callable[[Scene, np.random.Generator], Scene],
        thins: bool = True,
        context: float = 0.0,
        adjacent: Sequence[Sequence[int]] = (),
    ) -> None:
        self._thins, self._context = thins, context
        self._lands = [
            scene.beside([scenes[other] for other in (adjacent[number] if adjacent else ())])
            for number, scene in enumerate(scenes)
        ]
        self._scenes = scenes
        self._inputs = inputs
        self._prepare = prepare
        self._spacing = spacing
        self._batch_points = batch_points
        self._crop_points = min(_CROP_POINTS, math.ceil(batch_points / _CROPS_PER_BATCH))
        self._seed = seed

        # Crops centre on a labelled point. The square root favours rare classes and small files.
        counts = np.array([scene.counts(groups) for scene in scenes])
        self._centres = [(number, groups[i]) for number, i in np.argwhere(counts)]
        chances = np.sqrt(counts[counts > 0])
        self._chances = chances / chances.sum()

    def __getitem__(self, step: int) -> Batch:
        return self.packed(self.crops(step))

    def crops(self, step: int) -> list[Scene]:
        rng = np.random.default_rng([self._seed, step])
        crops: list[Scene] = []
        room = self._batch_points
        while room >= self._crop_points and len(crops) < _MAX_CROPS:
            crops.append(self._prepare(self._crop(room, rng), rng))
            room -= len(crops[-1].points)
        return crops

    def packed(self, crops: Sequence[Scene]) -> Batch:
        count = len(self._inputs.fields)  # further values are carried, and no inputs
        features = [self._inputs.features(crop.points, crop.values[:, :count]) for crop in crops]
        sizes = [len(crop.points) for crop in crops]
        return Batch(
            points=torch.from_numpy(np.concatenate([crop.points for crop in crops])),
            cloud_ids=torch.from_numpy(np.repeat(np.arange(len(crops)), sizes)),
            features=torch.cat(features),
            targets=torch.from_numpy(np.concatenate([crop.targets for crop in crops])),
            num_clouds=len(crops),
        )

    def _crop(self, room: int, rng: np.random.Generator) -> Scene:
        """A randomly thinned disc, the wider the sparser it is, in float32 round its centre."""
        number, group = self._centres[rng.choice(len(self._centres), p=self._chances)]
        centre, scene = self._scenes[number].random_point(group, rng), self._lands[number]
        density = scene.density_around(centre)
        keep = 1.0
        if self._thins and rng.random() < _THINNED_SHARE:
            least = min(1.0, max(_LEAST_KEPT, _THINNEST / self._spacing**2 / density))
            keep = least ** rng.random()
        size, least_radius = float(self._crop_points), _MIN_RADIUS
        if self._context:
            size = min(size * log_uniform(rng, *_CORE_SIZES), 0.7 * room)
            least_radius = _MIN_CORE_RADIUS
        radius = math.sqrt(size / (math.pi * density * keep))
        radius = min(max(radius, least_radius * self._spacing), _MAX_RADIUS * self._spacing)

        square = _Square(scene, scene.store.records.view(), centre, radius)
        rows, squares = square.locate(square.thinned(keep, rng))
        rows = rows.compress(squares <= radius**2)
        most = min(room, round(2 * size))
        if radius < self._context:
            crowd = _SURROUNDING_SHARE * self._crop_points * log_uniform(rng, 0.6, 2.5)
            share = min(keep, crowd / radius**2 / density)
            far = self._surroundings(square, share, crowd / density, rng)
            rows, most = np.concatenate([rows, far]), min(room, most + len(far))
        if len(rows) > most:
            rows = rows.take(np.sort(rng.choice(len(rows), most, replace=False, shuffle=False)))
        return square.take(rows)

    def _surroundings(
        self, square: "_Square", share: float, area: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Rows beyond the disc. At a distance d, `area` / d² of the points stay, up to `share`."""
        parts = []
        # Ring by ring, so that few of the points that are read are dropped.
        while (inner := square.radius) < self._context:
            outer, drawn = min(2 * inner, self._context), min(share, area / inner**2)
            square = _Square(square.scene, square.records, square.centre, outer)
            picks = rng.geometric(drawn, math.ceil(1.1 * drawn * square.count)).cumsum() - 1
            rows, squares = square.locate(picks[picks < square.count])
            stays = rng.random(len(rows), dtype=np.float32) * drawn * squares < area
            parts.append(rows.compress(stays & (squares > inner**2) & (squares <= outer**2)))
        return np.concatenate(parts)


class _Square:
    """The `count` rows of a square that covers a disc. `records` are those of the scene's store."""

    def __init__(
        self, scene: StoredScene, records: np.ndarray, centre: np.ndarray, radius: float
    ) -> None:
        self.scene, self.records, self.centre, self.radius = scene, records, centre, radius
        self._spans, self._step = spans, step = scene.spans_around(centre, radius)
        self.count = int(((spans[:, 1] - spans[:, 0] + step - 1) // step).sum())

    def thinned(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """A random share of the numbers below `count`."""
        from pointcarlo.training.crops_cpu import thin

        picks = np.empty(self.count, np.intp)
        return picks[: thin(rng, np.float32(share), picks)]

    def locate(self, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns ascending numbers below `count` into rows. Also gives their squared distances."""
        from pointcarlo.training.crops_cpu import locate

        squares = np.empty(len(picks), np.float32)
        locate(self.records["point"], self._spans, self._step, self.centre, picks, squares)
        return picks, squares

    def take(self, rows: np.ndarray) -> Scene:
        """Any rows of the store, in float32 round the centre."""
        from pointcarlo.training.crops_cpu import gather

        stored = self.records["point"], self.records["values"], self.records["label"]
        columns = np.array(self.scene.store.columns, np.intp)
        points, values = (np.empty((len(rows), n), np.float32) for n in (3, len(columns)))
        targets = np.empty(len(rows), stored[2].dtype)
        gather(stored, rows, self.centre, columns, (points, values, targets))
        return Scene(points, values, targets)
