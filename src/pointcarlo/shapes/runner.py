"""Running a network on whole shapes of any size."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo.device import Device, pick_device
from pointcarlo.model_file import Model
from pointcarlo.models.batch import Batch, check_outputs
from pointcarlo.progress import Progress
from pointcarlo.shapes.reader import Shape, in_unit_box

_BATCH_POINTS = {"cpu": 65_536, "cuda": 262_144}


class ShapeRunner:
    """A copy of a model's network on a device. `decode` takes a cloud's category and outputs."""

    def __init__(
        self,
        model: Model,
        device: Device,
        decode: Callable[[str, Tensor], np.ndarray],
        per_point: bool,
    ) -> None:
        self.config, self._setup = model._config, model._config.shapes
        self._decode, self._per_point = decode, per_point
        self._device = pick_device(device)
        self._network = model._copy_for(self._device)

    def results(self, shapes: Sequence[Shape], progress: Progress) -> list[np.ndarray]:
        """Returns for each shape its points' results, or else the mean of its clouds' results.

        A shape with more points than the network was trained on is dealt into several random
        clouds of that size. So every point gets a result, at the density that the network knows.
        """
        dealt = [
            (number, rows)
            for number, shape in enumerate(shapes)
            for rows in _dealt(len(shape.points), self._setup.points)
        ]
        parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in shapes]
        per_batch = max(1, _BATCH_POINTS[self._device.type] // self._setup.points)
        for first in range(0, len(dealt), per_batch):
            progress(first / len(dealt), f"{dealt[first][0]:,} of {len(shapes):,} shapes")
            group = dealt[first : first + per_batch]
            clouds = [shapes[number].take(rows) for number, rows in group]
            for (number, rows), result in zip(group, self._run(clouds), strict=True):
                parts[number].append((rows, result))
        return [self._joined(shape, part) for shape, part in zip(shapes, parts, strict=True)]

    def _joined(self, shape: Shape, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        if not self._per_point:
            return np.mean([result for _, result in parts], axis=0)
        first = parts[0][1]
        whole = np.empty((len(shape.points), *first.shape[1:]), first.dtype)
        for rows, result in parts:
            whole[rows] = result
        return whole

    @torch.no_grad()
    def _run(self, clouds: Sequence[Shape]) -> list[np.ndarray]:
        outputs = self._batch(clouds).forward(self._network, self._device).float().cpu()
        parts = outputs.split([len(cloud.points) if self._per_point else 1 for cloud in clouds])
        for cloud, part in zip(clouds, parts, strict=True):
            check_outputs(part, cloud.name)
        return [self._decode(c.category, part) for c, part in zip(clouds, parts, strict=True)]

    def _batch(self, clouds: Sequence[Shape]) -> Batch:
        def joined(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays))

        points = joined([in_unit_box(cloud.points) for cloud in clouds])
        fields = torch.cat([self.config.inputs.features(c.points, c.values) for c in clouds])
        features = self._setup.features(fields, points, joined([c.normals for c in clouds]))
        cloud_ids = joined([np.full(len(c.points), number) for number, c in enumerate(clouds)])
        categories = None
        if self.config.takes_categories:
            categories = torch.tensor([self._setup.category_index(c.category) for c in clouds])
        return Batch(points, cloud_ids, features, torch.empty(0), len(clouds), categories)


def _dealt(count: int, size: int) -> np.ndarray:
    """Returns rows [clouds, size] that cover all points. The last cloud is filled up again."""
    if count <= size:
        return np.arange(count)[None]
    return np.resize(np.random.default_rng(0).permutation(count), (math.ceil(count / size), size))
