"""The task "parts": a part for each point of a shape."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from pointcarlo.classes import UNLABELLED
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import IGNORED
from pointcarlo.public import public
from pointcarlo.shapes.reader import Shape
from pointcarlo.tasks import CATEGORIES, CLASSES, LABELS, POINT_CLASSES, SHAPES
from pointcarlo.tasks.base import Metric, Table, percent
from pointcarlo.tasks.scores import NOTHING_TO_SCORE, ConfusionMatrix, Scores
from pointcarlo.tasks.shapes import ShapeTask

_MAX_PARTS = 4096


@public()
@dataclass(frozen=True, eq=False)
class PartScores:
    """How well parts were found. Scores are fractions from 0 to 1.

    Attributes:
        categories: The scores of each category's points, pooled over its shapes.
        shape_iou: For each category, every shape's mean IoU over the category's parts. A part
            that is in neither the truth nor the prediction counts as 1.
    """

    categories: dict[str, Scores]
    shape_iou: dict[str, np.ndarray]

    @property
    def accuracy(self) -> float:
        """The share of points that are right, averaged over the categories."""
        return float(np.mean([scores.accuracy for scores in self.categories.values()]))

    @property
    def instance_iou(self) -> float:
        """The mean of all shapes' IoU."""
        return float(np.concatenate(list(self.shape_iou.values())).mean())

    def _as_json(self) -> dict[str, Any]:
        categories = [
            {"name": name, "shapes": len(iou), "instance_iou": float(iou.mean())}
            | self.categories[name]._as_json()
            for name, iou in self.shape_iou.items()
        ]
        totals = {"accuracy": self.accuracy, "instance_iou": self.instance_iou}
        return totals | {"categories": categories}


class Parts(ShapeTask):
    name = "parts"
    metric = Metric("instance_iou", "instance mIoU (%)")
    networks: ClassVar = {"MCSeg": {"head_dropout": 0.5}, "UNet": {}}
    compared_network = "MCSeg"
    scopes = (SHAPES, LABELS, POINT_CLASSES, CLASSES, CATEGORIES)
    defaults: ClassVar = {"learning_rate": 0.004, "jitter": 0.002}
    spacings = (0.03, 0.06, 0.12, 0.24)
    columns = ("label",)

    def describe(self, base: Config, training: Sequence[Shape]) -> Config:
        categories = tuple(sorted({shape.category for shape in training}))
        parts = {
            (categories.index(shape.category), code)
            for shape in training
            for code in np.unique(shape.labels[shape.labelled]).tolist()
            if code != UNLABELLED
        }
        if not 2 <= len(parts) <= _MAX_PARTS:
            raise ValueError(
                f"training needs 2 to {_MAX_PARTS:,} parts, and field {base.label_field!r} gives "
                f"{len(parts):,}; check --label-field, --merge and --ignore"
            )
        owners, codes = zip(*sorted(parts), strict=True)
        if bare := [name for number, name in enumerate(categories) if number not in owners]:
            raise ValueError(f"every point of the shapes in {bare[0]!r} is unlabelled or ignored")
        setup = replace(base.shapes, categories=categories, owners=owners)
        return replace(base, setup=setup, codes=codes, names=("",) * len(codes))

    def identities(self, config: Config) -> Sequence[Hashable]:
        return [(category, code) for category, codes in config.parts.items() for code in codes]

    def default_field(self, config: Config) -> str:
        return "label"

    def targets(self, config: Config, shape: Shape) -> np.ndarray:
        targets = np.full(len(shape.points), IGNORED)
        for output in config.shapes.outputs_of(shape.category):
            targets[shape.labelled & (shape.labels == config.codes[output])] = output
        return targets

    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        allowed = config.shapes.outputs_of(category)
        return np.array(config.codes, np.int32)[allowed][outputs.numpy()[:, allowed].argmax(axis=1)]

    def score(
        self, config: Config, shapes: Sequence[Shape], results: Sequence[np.ndarray]
    ) -> PartScores:
        matrices = defaultdict[str, ConfusionMatrix](
            partial(ConfusionMatrix, None, config.relabelling, config.codes)
        )
        shape_iou, learnt = defaultdict(list), config.parts
        for shape, result in zip(shapes, results, strict=True):
            known = shape.labelled | ~config.relabelling.kept(shape.labels)
            scored = matrices[shape.category].add(shape.labels, result, known)
            if scored.any():
                iou = _mean_iou(shape.labels[scored], result[scored], learnt[shape.category])
                shape_iou[shape.category].append(iou)
        if not shape_iou:
            raise ValueError(NOTHING_TO_SCORE)
        return PartScores(
            {name: matrices[name].scores(lambda _: "") for name in sorted(shape_iou)},
            {name: np.array(shape_iou[name]) for name in sorted(shape_iou)},
        )

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {
            "accuracy": percent(scores["accuracy"]),
            "instance mIoU": percent(scores["instance_iou"]),
        }

    def table(self, scores: Mapping[str, Any]) -> Table:
        totals = self.totals(scores)
        rows = (
            [each["name"], f"{each['shapes']:,}", *self.totals(each).values()]
            for each in scores["categories"]
        )
        return [["category", "shapes", *totals], *rows, ["all", "", *totals.values()]]


def _mean_iou(truth: np.ndarray, predicted: np.ndarray, learnt: Sequence[int]) -> float:
    parts = np.union1d(learnt, truth)[:, None]
    hits = ((truth == parts) & (predicted == parts)).sum(axis=1)
    unions = ((truth == parts) | (predicted == parts)).sum(axis=1)
    return np.where(unions, hits / unions.clip(min=1), 1).mean()


TASK = Parts()
