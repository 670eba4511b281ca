"""The task "regress": a number for each point of a scene."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.progress import Progress
from pointcarlo.survey.files import Site
from pointcarlo.survey.scene import Scene
from pointcarlo.tasks.base import (
    CONSTANT,
    Loss,
    Metric,
    Plan,
    TrainingData,
    scaled_fields,
    weighted_mean,
)
from pointcarlo.tasks.options import LABELS, SCENES
from pointcarlo.tasks.prediction import OnRows, Prediction, Request
from pointcarlo.tasks.scene_predictor import ScenePredictor
from pointcarlo.tasks.scene_task import SceneData, SceneTask
from pointcarlo.training.augment import SIMULATIONS

# The others change lengths, the terrain or what the sensor saw, on which a value may depend.
_HARMLESS_KINDS = ("thinning", "turn", "jitter", "missing-fields")


@dataclass(frozen=True)
class RegressionScores:
    """Errors over all points that have a value, in the unit of their field.

    Attributes:
        mae: The mean absolute error.
        rmse: The root of the mean squared error.
        r2: The share of the values' variance that is explained; 0 if they are all the same.
        count: The number of scored points.
        files: With `per_file`, the scores of each file that has any.
    """

    mae: float
    rmse: float
    r2: float
    count: int
    files: dict[Path, "RegressionScores"] = field(default_factory=dict, kw_only=True)

    def _as_json(self) -> dict[str, Any]:
        files = [{"file": str(file), **scores._as_json()} for file, scores in self.files.items()]
        return {k: v for k, v in (vars(self) | {"files": files}).items() if v != []}


class Regress(SceneTask):
    name = "regress"
    metric = Metric("rmse", "RMSE", is_error=True, format=".4g")
    scopes = (SCENES, LABELS)
    has_classes = False

    def prepare(self, plan: Plan) -> SceneData:
        if (name := plan.options.label_field or (plan.start and plan.start.label_field)) is None:
            raise ValueError("--label-field must name the field with the values to learn")
        return super().prepare(replace(plan, options=replace(plan.options, label_field=str(name))))

    def describe(
        self, base: Config, labels: Counter[int], samples: Sequence[Scene], plan: Plan
    ) -> tuple[Config, list[str]]:
        kinds = plan.options.augment or list(_HARMLESS_KINDS)
        if simulated := [kind for kind in kinds if kind in SIMULATIONS]:
            raise ValueError(
                f"the augmentation {simulated[0]} needs classes: a simulated point has no value"
            )
        if plan.start and plan.start.label_field == base.label_field:
            return base, kinds
        values = [sample.targets[:, None] for sample in samples]
        (target,) = scaled_fields({base.label_field: None}, values, must_vary=False)
        if not target.scale:
            raise ValueError(f"field {target.name!r} is NaN or {CONSTANT}")
        settings = {"offset": target.offset, "scale": target.scale}
        return replace(base, outputs=1, settings=settings), kinds

    def groups(self, config: Config) -> Sequence[int]:
        return [0]

    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        return (labels - config.settings["offset"]) / config.settings["scale"]

    def decode(self, config: Config, outputs: Tensor) -> Sequence[Tensor]:
        return [outputs[:, 0] * config.settings["scale"] + config.settings["offset"]]

    def loss(self, data: TrainingData, device: torch.device) -> Loss:
        return _huber

    def predictor(self, model: Model, request: Request, entries: Sequence[Entry]) -> "_Predictor":
        if request.field == "classification":
            raise ValueError("field must not be classification, which holds no fractions")
        predictor = _Predictor(self, model, request, entries)
        predictor.extra = [request.field or f"predicted_{model._config.label_field}"]
        return predictor

    def scorer(self, config: Config, request: Request) -> "_Scorer":
        return _Scorer(config.settings["offset"])

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {name: f"{scores[name.lower()]:.4g}" for name in ("MAE", "RMSE", "R2")}


def _huber(outputs: Tensor, targets: Tensor) -> Tensor:
    """Squared up to one standard deviation of the values, so that wild ones weigh little."""
    losses = torch.nn.functional.huber_loss(outputs[:, 0], targets.nan_to_num(), reduction="none")
    return weighted_mean(losses, (~targets.isnan()).float())


class _Scorer:
    def __init__(self, offset: float) -> None:
        # Values are summed about the offset, so that a large one does not swamp their variance.
        self._offset, self._sums = offset, np.zeros(5)

    @property
    def has_scores(self) -> bool:
        return bool(self._sums[0])

    def add(self, labels: np.ndarray, results: Sequence[np.ndarray]) -> None:
        truth = labels[known := ~np.isnan(labels)].astype(np.float64)
        errors, values = results[0][known] - truth, truth - self._offset
        self._sums += [len(truth), *map(np.sum, (abs(errors), errors**2, values, values**2))]

    def scores(self) -> RegressionScores:
        if not self.has_scores:
            raise ValueError("no point can be scored: every value is NaN")
        mae, squared, mean, moment = (self._sums[1:] / self._sums[0]).tolist()
        variance = moment - mean**2
        r2 = 1 - squared / variance if variance > 1e-12 * moment else 0.0
        return RegressionScores(mae, math.sqrt(squared), r2, int(self._sums[0]))


class _Predictor(ScenePredictor):
    def label(self, site: Site, progress: Progress, on_rows: OnRows) -> Prediction:
        values, labelled = np.full(site.file.count, np.nan, "f4"), np.zeros(site.file.count, bool)
        for records, (found,), _ in self.blocks(site, progress):
            values[records["row"]], labelled[records["row"]] = found, True
        return Prediction(labelled=labelled, values=values, embeddings=self.embeddings)

    def extra_values(self, prediction: Prediction) -> Sequence[np.ndarray]:
        return [np.asarray(prediction.values)]


TASK = Regress()
