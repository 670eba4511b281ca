"""Training batches of whole shapes, sampled and augmented on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pointcarlo.data import _protocols, _transforms
from pointcarlo.data._batch import IGNORED, Batch
from pointcarlo.data._protocols import boxes, draw, seeded_generator
from pointcarlo.data._shapes import Shape
from pointcarlo.models._description import Description


@dataclass(frozen=True)
class Augmentation:
    sampling: Sequence[str] = ("uniform",)
    thinning: float = 0.0
    rotate: str = "none"
    stretch: float = 0.0
    jitter: float = 0.0


def part_targets(shape: Shape, description: Description) -> np.ndarray:
    """Each point's index among the outputs, or IGNORED."""
    targets = np.full(len(shape.points), IGNORED)
    for output in description.shapes.outputs_of(shape.category):
        targets[shape.labelled & (shape.labels == description.codes[output])] = output
    return targets


class ShapeBatches:
    """`batches[step]` depends on the seed, the step and the kind of device alone."""

    def __init__(
        self,
        shapes: Sequence[Shape],
        description: Description,
        augmentation: Augmentation,
        *,
        batch_points: int,
        seed: int,
        device: torch.device,
    ) -> None:
        def joined(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device)

        self._description, self._augmentation = description, augmentation
        self._batch_points, self._seed, self._device = batch_points, seed, device
        self._names = [shape.name for shape in shapes]
        self._sizes = np.array([len(shape.points) for shape in shapes])
        self._starts = self._sizes.cumsum() - self._sizes
        self._categories = np.array([description.shapes.category_index(s.category) for s in shapes])
        self._points = joined([shape.points for shape in shapes])
        self._normals = joined([shape.normals for shape in shapes])
        fields = [description.inputs.features(shape.points, shape.values) for shape in shapes]
        self._fields = torch.cat(fields).to(device)
        if description.task == "parts":
            self._parts = joined([part_targets(shape, description) for shape in shapes])

    def __getitem__(self, step: int) -> Batch:
        setup = self._description.shapes
        order = np.random.default_rng([self._seed, step]).permutation(len(self._sizes))
        totals = np.minimum(self._sizes[order], setup.points).cumsum()
        chosen = order[: max(1, int(np.searchsorted(totals, self._batch_points, side="right")))]
        facts = np.stack([self._starts[chosen], self._sizes[chosen], self._categories[chosen]])
        starts, sizes, categories = torch.from_numpy(facts).to(self._device)

        generator = seeded_generator(self._device, self._seed, step)
        places = torch.arange(int(self._sizes[chosen].max()), device=self._device)
        rows = starts[:, None] + places.minimum(sizes[:, None] - 1)
        rows, kept = self._sampled(rows, places < sizes[:, None], chosen, generator)
        points, normals = self._moved(self._points[rows], self._normals[rows], kept, generator)

        cloud_ids, slots = kept.nonzero(as_tuple=True)
        rows, points, normals = (padded[cloud_ids, slots] for padded in (rows, points, normals))
        if self._description.task == "parts":
            targets = self._parts[rows]
        else:
            targets = normals if self._description.task == "normals" else categories
        features = setup.features(self._fields[rows], points, normals)
        told = categories if self._description.takes_categories else None
        return Batch(points, cloud_ids, features, targets, len(chosen), told)

    def _sampled(
        self, rows: Tensor, present: Tensor, chosen: np.ndarray, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """A protocol's survivors in random order, cut to the model's count and then thinned."""
        sampling, names = self._augmentation.sampling, [self._names[shape] for shape in chosen]
        points, normals = self._points[rows], self._normals[rows]
        kept = _protocols.sample(sampling, points, normals, present, generator, names)
        most = min(self._description.shapes.points, rows.shape[1])
        first = draw(generator, *rows.shape).where(kept, 2).argsort(dim=1, stable=True)[:, :most]
        shares = 1 - self._augmentation.thinning * draw(generator, len(rows), 1)
        counts = shares * kept.sum(dim=1, keepdim=True).clamp(max=most)
        return rows.gather(1, first), torch.arange(most, device=self._device) < counts

    def _moved(
        self, points: Tensor, normals: Tensor, kept: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        change = self._augmentation
        if change.rotate != "none":
            turns = _transforms.rotations(change.rotate, len(points), generator)
            points, normals = _transforms.turned(points, turns), _transforms.turned(normals, turns)
        # Only now, as in use: a partial scan does not tell the size of the whole.
        centres, sides = boxes(points, kept)
        longest = sides.amax(dim=2, keepdim=True)
        points = (points - centres) / longest.where(longest > 0, 1)
        if change.stretch:
            points, normals = _transforms.stretched(points, normals, change.stretch, generator)
        if change.jitter:
            points = _transforms.jittered(points, change.jitter, generator)
        return points, normals
