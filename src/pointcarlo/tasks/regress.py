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
from pointcarlo.progress import log
from pointcarlo.public import public
from pointcarlo.tasks import LABELS, SCENES
from pointcarlo.tasks.base import Loss, Metric, needs_float64, weighted_mean
from pointcarlo.tasks.scenes import SceneTask, TrainingLabels

# Rasters and databases mark a missing value with one of these, or with a huge one.
_MARKS = [*(10**digits - 1 for digits in range(2, 10)), 32767, 32768, 65535, 2**31 - 1, 2**31]
_MARKS += [2**32 - 1, 999.9, 9999.9, 9999.99, 99999.9, 99999.99]
_HUGE = 1e30
# Such a number is a true value unless it lies this many standard deviations from the mean.
_FARTHEST = 10


@public()
@dataclass(frozen=True)
class RegressionScores:
    """Errors over all points that have a value, in the unit of their field.

    Attributes:
        mae: The mean absolute error.
        rmse: The root of the mean squared error.
        r2: The share of the values' variance that is explained; 0 if they are all the same.
        count: The number of scored points.
        files: With `per_file`, the scores of each file that has points to score.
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

    def describe(self, base: Config, labels: TrainingLabels, start: Config | None) -> Config:
        if start and start.label_field == base.label_field:
            return base
        values = np.concatenate([sample.targets for sample in labels.samples])
        plain = values[np.isfinite(values) & ~_look_like_marks(values)]
        if len(plain) and (marks := _no_data(values, plain.mean(), plain.std())).any():
            found = ", ".join(f"{mark:g}" for mark in np.unique(values[marks]))
            log.info(f"the value {found} is taken to mean that a point has no data")
            values = values[~marks]
        values = values[np.isfinite(values)]
        if not len(values) or values.min() == values.max():
            raise ValueError(
                f"field {base.label_field!r} is NaN or the same for every point, so there is "
                "nothing to learn"
            )
        settings = {"offset": float(values.mean()), "scale": float(values.std())}
        return replace(base, outputs=1, settings=settings)

    def groups(self, config: Config) -> Sequence[int]:
        return [0]

    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        known = np.where(_no_data(labels, **config.settings), np.nan, labels)
        return ((known - config.settings["offset"]) / config.settings["scale"]).astype(np.float32)

    def decode(self, config: Config, outputs: Tensor, barred: Collection[int]) -> dict[str, Tensor]:
        values = outputs[:, 0].double() if self.dtypes(config) else outputs[:, 0]
        return {"value": values * config.settings["scale"] + config.settings["offset"]}

    def dtypes(self, config: Config) -> dict[str, Any]:
        return {"value": np.float64} if needs_float64(**config.settings) else {}

    def loss(self, config: Config, class_weights: Tensor) -> Loss:
        return _huber

    def default_field(self, config: Config) -> str:
        return f"predicted_{config.label_field}"

    def scorer(
        self, config: Config, further: Relabelling, only: Collection[int] | None
    ) -> "_ValueScorer":
        return _ValueScorer(**config.settings)

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {name: f"{scores[name.lower()]:.4g}" for name in ("MAE", "RMSE", "R2")}


def _look_like_marks(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return np.isin(sizes, [*_MARKS, *np.array(_MARKS, np.float32).tolist()]) | (sizes > _HUGE)


def _no_data(values: np.ndarray, offset: float, scale: float) -> np.ndarray:
    is_far = np.abs(values - offset) > _FARTHEST * scale
    is_far[is_far] = _look_like_marks(values[is_far])
    return is_far


def _huber(outputs: Tensor, targets: Tensor) -> Tensor:
    """The error is squared up to one standard deviation, so that wild values weigh little."""
    losses = torch.nn.functional.huber_loss(outputs[:, 0], targets.nan_to_num(), reduction="none")
    return weighted_mean(losses, (~targets.isnan()).float())


class _ValueScorer:
    def __init__(self, offset: float, scale: float) -> None:
        # Values are summed about the offset, so that a large one does not swamp their variance.
        self._offset, self._scale, self._sums = offset, scale, np.zeros(5)

    @property
    def has_scores(self) -> bool:
        return bool(self._sums[0])

    def add(self, truth: np.ndarray, results: np.ndarray) -> None:
        known = ~np.isnan(truth) & ~_no_data(truth, self._offset, self._scale)
        truth = truth[known]
        errors, values = results[known] - truth, truth - self._offset
        self._sums += [len(truth), *map(np.sum, (abs(errors), errors**2, values, values**2))]

    def update(self, other: "_ValueScorer") -> None:
        self._sums += other._sums

    def scores(self) -> RegressionScores:
        if not self.has_scores:
            raise ValueError("no point can be scored: none has a value")
        mae, squared, mean, moment = (self._sums[1:] / self._sums[0]).tolist()
        variance = moment - mean**2
        r2 = 1 - squared / variance if variance > 1e-12 * moment else 0.0
        return RegressionScores(mae, math.sqrt(squared), r2, int(self._sums[0]))


TASK = Regress()
