"""The task "normals": a normal for each point of a shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from pointcarlo.model_file.config import Config
from pointcarlo.public import public
from pointcarlo.shapes.reader import Shape
from pointcarlo.tasks import SHAPES
from pointcarlo.tasks.base import Loss, Metric, weighted_mean
from pointcarlo.tasks.shapes import ShapeTask


@public()
@dataclass(frozen=True)
class NormalScores:
    """Angles in degrees between the predicted and the true normals, averaged over all points.

    Attributes:
        mean_angle: The mean angle, in which a flipped normal is 180° off.
        mean_unsigned_angle: The mean angle, in which a flipped normal counts as right.
    """

    mean_angle: float
    mean_unsigned_angle: float

    def _as_json(self) -> dict[str, Any]:
        return dict(vars(self))


class Normals(ShapeTask):
    name = "normals"
    metric = Metric("mean_angle", "mean angle (degrees)", is_error=True)
    networks: ClassVar = {"UNet": {}, "MCNormS": {}, "MCNorm": {}}
    compared_network = "MCNormS"
    scopes = (SHAPES,)
    defaults: ClassVar = {"thinning": 0.15}
    spacings = (0.02, 0.05, 0.12, 0.3)
    columns = ("normal",)
    learns_normals = True

    def describe(self, base: Config, training: Sequence[Shape]) -> Config:
        return replace(base, outputs=3)

    def loss(self, config: Config, class_weights: Tensor) -> Loss:
        return _direction_loss

    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        return normalize(outputs, dim=1).numpy()

    def score(
        self, config: Config, shapes: Sequence[Shape], results: Sequence[np.ndarray]
    ) -> NormalScores:
        truth = np.concatenate([shape.normals for shape in shapes], dtype=np.float64)
        cosines = (truth * np.concatenate(results)).sum(axis=1)[truth.any(axis=1)]
        angles = np.degrees(np.arccos(cosines.clip(-1, 1)))
        return NormalScores(float(angles.mean()), float(np.minimum(angles, 180 - angles).mean()))

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {
            "mean angle": f"{scores['mean_angle']:.1f}",
            "sign ignored": f"{scores['mean_unsigned_angle']:.1f}",
        }


def _direction_loss(directions: Tensor, normals: Tensor) -> Tensor:
    """Returns the mean distance between unit vectors, leaving out normals that are zero.

    It grows with the angle, as the score does. 1 - cos grows with its square, and so stops caring
    once a normal is roughly right.
    """
    distances = (normalize(directions, dim=1, eps=1e-6) - normals).norm(dim=1)
    return weighted_mean(distances, (normals != 0).any(dim=1).float())


TASK = Normals()
