"""The task "normals": a normal for each point of a shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Source
from pointcarlo.io.fields import NORMALS
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.shapes.reader import Shape, at_points_of
from pointcarlo.tasks.base import Loss, Metric, TrainingData, weighted_mean
from pointcarlo.tasks.options import SHAPES
from pointcarlo.tasks.prediction import Prediction, Request
from pointcarlo.tasks.shape_task import ShapePredictor, ShapeTask


@dataclass(frozen=True)
class NormalScores:
    """Angles in degrees between the predicted and the true normals, averaged over all points.

    Attributes:
        mean_angle: A normal that points the wrong way is 180° off.
        mean_unsigned_angle: A normal that points the wrong way is right.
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
    takes = ("out",)
    learns_normals = True

    def loss(self, data: TrainingData, device: torch.device) -> Loss:
        return _direction_loss

    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        return normalize(outputs, dim=1).numpy()

    def predictor(self, model: Model, request: Request, entries: Sequence[Entry]) -> "_Predictor":
        return _Predictor(self, model, request, entries)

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
    """The mean distance between unit vectors, leaving out normals that are zero.

    It grows with the angle, as the score does. 1 - cos grows with its square, and so stops caring
    once a normal is roughly right.
    """
    distances = (normalize(directions, dim=1, eps=1e-6) - normals).norm(dim=1)
    return weighted_mean(distances, (normals != 0).any(dim=1).float())


class _Predictor(ShapePredictor):
    extra = NORMALS

    def prediction(self, source: Source, shape: Shape, result: np.ndarray) -> Prediction:
        normals = at_points_of(source, shape, result, np.nan)
        return Prediction(labelled=source.usable, normals=normals)

    def extra_values(self, prediction: Prediction) -> Sequence[np.ndarray]:
        return [*np.asarray(prediction.normals).T]


TASK = Normals()
