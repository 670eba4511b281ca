"""Training batches of whole shapes, sampled and augmented on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import Batch
from pointcarlo.shapes import protocols, transforms
from pointcarlo.shapes.protocols import boxes, draw, seeded_generator
from pointcarlo.shapes.reader import Shape


@dataclass(frozen=True)
class Augmentation:
    sampling: Sequence[str] = ("uniform",)
    thinning: float = 0.0
    rotate: str = "none"
    stretch: float = 0.0
    jitter: float = 0.0


class ShapeBatches:
    """`batches[step]` depends on the seed, the step and the kind of device alone.

    `targets` has a row for each point of all shapes or, unless `per_point`, for each shape. None
    stands for the normals, which turn with the points.
    """

    def __init__(
        self,
        shapes: Sequence[Shape],
        config: Config,
        augmentation: Augmentation,
        *,
        targets: np.ndarray | None = None,
        per_point: bool = True,
        batch_points: int,
        seed: int,
        device: torch.device,
    ) -> None:
        def joined(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device)

        self._config, self._augmentation = config, augmentation
        self._batch_points, self._seed, self._device = batch_points, seed, device
        self._names = [shape.name for shape in shapes]
        self._sizes = np.array([len(shape.points) for shape in shapes])
        self._starts = self._sizes.cumsum() - self._sizes
        self._categories = np.array([config.shapes.category_index(s.category) for s in shapes])
        self._points = joined([shape.points for shape in shapes])
        self._normals = joined([shape.normals for shape in shapes])
        fields = [config.inputs.features(shape.points, shape.values) for shape in shapes]
        self._fields = torch.cat(fields).to(device)
        self._targets, self._per_point = None if targets is None else joined([targets]), per_point

    def __getitem__(self, step: int) -> Batch:
        setup = self._config.shapes
        order = np.random.default_rng([self._seed, step]).permutation(len(self._sizes))
        totals = np.minimum(self._sizes[order], setup.points).cumsum()
        chosen = order[: max(1, int(np.searchsorted(totals, self._batch_points, side="right")))]
        facts = np.stack(
            [chosen, self._starts[chosen], self._sizes[chosen], self._categories[chosen]]
        )
        numbers, starts, sizes, categories = torch.from_numpy(facts).to(self._device)

        generator = seeded_generator(self._device, self._seed, step)
        places = torch.arange(int(self._sizes[chosen].max()), device=self._device)
        rows = starts[:, None] + places.minimum(sizes[:, None] - 1)
        rows, kept = self._sampled(rows, places < sizes[:, None], chosen, generator)
        points, normals = self._moved(self._points[rows], self._normals[rows], kept, generator)

        cloud_ids, slots = kept.nonzero(as_tuple=True)
        rows, points, normals = (padded[cloud_ids, slots] for padded in (rows, points, normals))
        targets = normals
        if self._targets is not None:
            targets = self._targets[rows if self._per_point else numbers]
        features = setup.features(self._fields[rows], points, normals)
        told = categories if self._config.takes_categories else None
        return Batch(points, cloud_ids, features, targets, len(chosen), told)

    def _sampled(
        self, rows: Tensor, present: Tensor, chosen: np.ndarray, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Returns a protocol's survivors in random order, cut to the model's count and thinned."""
        sampling, names = self._augmentation.sampling, [self._names[shape] for shape in chosen]
        points, normals = self._points[rows], self._normals[rows]
        kept = protocols.sample(sampling, points, normals, present, generator, names)
        most = min(self._config.shapes.points, rows.shape[1])
        first = draw(generator, *rows.shape).where(kept, 2).argsort(dim=1, stable=True)[:, :most]
        shares = 1 - self._augmentation.thinning * draw(generator, len(rows), 1)
        counts = shares * kept.sum(dim=1, keepdim=True).clamp(max=most)
        return rows.gather(1, first), torch.arange(most, device=self._device) < counts

    def _moved(
        self, points: Tensor, normals: Tensor, kept: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        change = self._augmentation
        if change.rotate != "none":
            turns = transforms.rotations(change.rotate, len(points), generator)
            points, normals = transforms.turned(points, turns), transforms.turned(normals, turns)
        # The shape is scaled only now, as in use: a partial scan does not tell the whole's size.
        centres, sides = boxes(points, kept)
        longest = sides.amax(dim=2, keepdim=True)
        points = (points - centres) / longest.where(longest > 0, 1)
        if change.stretch:
            points, normals = transforms.stretched(points, normals, change.stretch, generator)
        if change.jitter:
            points = transforms.jittered(points, change.jitter, generator)
        return points, normals
