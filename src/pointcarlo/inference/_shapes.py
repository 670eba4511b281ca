"""Running a network on whole shapes of any size."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo.checkpoint import Model
from pointcarlo.data._batch import Batch
from pointcarlo.data._shapes import Shape, in_unit_box
from pointcarlo.inference._device import Device, pick_device
from pointcarlo.inference._segment import Progress

_BATCH_POINTS = {"cpu": 65_536, "cuda": 262_144}


class ShapeRunner:
    """A copy of a model on a device. The caller's model keeps its own device and mode."""

    def __init__(self, model: Model, device: Device) -> None:
        self.description = model._description
        self._setup = self.description.shapes
        self._device = pick_device(device)
        self._network = copy.deepcopy(model.network).to(self._device).eval()

    def results(
        self, shapes: Sequence[Shape], progress: Progress | None = None
    ) -> list[np.ndarray]:
        """For each shape: its classes' probabilities, or its points' part codes or normals.

        A shape with more points than the network was trained on is dealt into several random
        clouds of that size. So every point gets a result, at the density that the network knows.
        """
        pieces = [
            (number, rows)
            for number, shape in enumerate(shapes)
            for rows in _dealt(len(shape.points), self._setup.points)
        ]
        parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in shapes]
        per_batch = max(1, _BATCH_POINTS[self._device.type] // self._setup.points)
        for first in range(0, len(pieces), per_batch):
            if progress:
                progress(first / len(pieces), f"{pieces[first][0]:,} of {len(shapes):,} shapes")
            group = pieces[first : first + per_batch]
            clouds = [shapes[number].take(rows) for number, rows in group]
            for (number, rows), result in zip(group, self._run(clouds), strict=True):
                parts[number].append((rows, result))
        return [self._joined(shape, part) for shape, part in zip(shapes, parts, strict=True)]

    def _joined(self, shape: Shape, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        if self.description.task == "classify":
            return np.mean([result for _, result in parts], axis=0)
        first = parts[0][1]
        whole = np.empty((len(shape.points), *first.shape[1:]), first.dtype)
        for rows, result in parts:
            whole[rows] = result
        return whole

    @torch.no_grad()
    def _run(self, clouds: Sequence[Shape]) -> list[np.ndarray]:
        scores = self._batch(clouds).through(self._network, self._device).cpu()
        if self.description.task == "classify":
            return list(scores.softmax(dim=1).numpy())
        ends = np.cumsum([len(cloud.points) for cloud in clouds])[:-1]
        if self.description.task == "normals":
            return np.split(torch.nn.functional.normalize(scores, dim=1).numpy(), ends)
        codes, results = np.array(self.description.codes, np.int32), []
        for cloud, block in zip(clouds, np.split(scores.numpy(), ends), strict=True):
            allowed = self._setup.outputs_of(cloud.category)
            results.append(codes[allowed][block[:, allowed].argmax(axis=1)])
        return results

    def _batch(self, clouds: Sequence[Shape]) -> Batch:
        def joined(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays))

        points = joined([in_unit_box(cloud.points) for cloud in clouds])
        fields = torch.cat([self.description.inputs.features(c.points, c.values) for c in clouds])
        features = self._setup.features(fields, points, joined([c.normals for c in clouds]))
        cloud_ids = joined([np.full(len(c.points), number) for number, c in enumerate(clouds)])
        categories = None
        if self.description.takes_categories:
            categories = torch.tensor([self._setup.category_index(c.category) for c in clouds])
        return Batch(points, cloud_ids, features, torch.empty(0), len(clouds), categories)


def _dealt(count: int, size: int) -> np.ndarray:
    """Rows [clouds, size] that cover `count` points. The last cloud is filled from the first."""
    if count <= size:
        return np.arange(count)[None]
    return np.resize(np.random.default_rng(0).permutation(count), (math.ceil(count / size), size))
