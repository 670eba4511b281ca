"""The task "regress": a number for each point of a scene."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointcarlo.classes import Relabelling
from pointcarlo.model_file.config import Config
from pointcarlo.public import public
from pointcarlo.tasks import LABELS, SCENES
from pointcarlo.tasks.base import CONSTANT, Loss, Metric, scaled_fields, weighted_mean
from pointcarlo.tasks.scenes import Labels, SceneTask


@public()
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
    columns = ("value",)
    has_classes = False

    def describe(self, base: Config, labels: Labels, start: Config | None) -> Config:
        if start and start.label_field == base.label_field:
            return base
        values = [sample.targets[:, None] for sample in labels.samples]
        (target,) = scaled_fields({base.label_field: None}, values, must_vary=False)
        if not target.scale:
            raise ValueError(f"field {target.name!r} is NaN or {CONSTANT}")
        settings = {"offset": target.offset, "scale": target.scale}
        return replace(base, outputs=1, settings=settings)

    def groups(self, config: Config) -> Sequence[int]:
        return [0]

    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        return (labels - config.settings["offset"]) / config.settings["scale"]

    def decode(self, config: Config, outputs: Tensor, barred: Collection[int]) -> dict[str, Tensor]:
        return {"value": outputs[:, 0] * config.settings["scale"] + config.settings["offset"]}

    def loss(self, config: Config, class_weights: Tensor) -> Loss:
        return _huber

    def default_field(self, config: Config) -> str:
        return f"predicted_{config.label_field}"

    def scorer(
        self, config: Config, further: Relabelling, only: Collection[int] | None
    ) -> "_Scorer":
        return _Scorer(config.settings["offset"])

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {name: f"{scores[name.lower()]:.4g}" for name in ("MAE", "RMSE", "R2")}


def _huber(outputs: Tensor, targets: Tensor) -> Tensor:
    """The error is squared up to one standard deviation, so that wild values weigh little."""
    losses = torch.nn.functional.huber_loss(outputs[:, 0], targets.nan_to_num(), reduction="none")
    return weighted_mean(losses, (~targets.isnan()).float())


class _Scorer:
    def __init__(self, offset: float) -> None:
        # Values are summed about the offset, so that a large one does not swamp their variance.
        self._offset, self._sums = offset, np.zeros(5)

    @property
    def has_scores(self) -> bool:
        return bool(self._sums[0])

    def add(self, truth: np.ndarray, results: np.ndarray) -> None:
        truth = truth[known := ~np.isnan(truth)].astype(np.float64)
        errors, values = results[known] - truth, truth - self._offset
        self._sums += [len(truth), *map(np.sum, (abs(errors), errors**2, values, values**2))]

    def update(self, other: "_Scorer") -> None:
        self._sums += other._sums

    def scores(self) -> RegressionScores:
        if not self.has_scores:
            raise ValueError("no point can be scored: every value is NaN")
        mae, squared, mean, moment = (self._sums[1:] / self._sums[0]).tolist()
        variance = moment - mean**2
        r2 = 1 - squared / variance if variance > 1e-12 * moment else 0.0
        return RegressionScores(mae, math.sqrt(squared), r2, int(self._sums[0]))


TASK = Regress()
