"""The task "parts": a part for each point of a shape."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Source
from pointcarlo.catalogue.splits import folders_above
from pointcarlo.classes import UNLABELLED
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import IGNORED
from pointcarlo.shapes.reader import Shape, at_points_of
from pointcarlo.tasks.base import Metric, Plan, Table, percent
from pointcarlo.tasks.options import CLASSES, LABELS, POINT_CLASSES, SHAPES
from pointcarlo.tasks.prediction import Prediction, Request
from pointcarlo.tasks.scores import NOTHING_TO_SCORE, Scores, Tally
from pointcarlo.tasks.shape_task import ShapePredictor, ShapeTask

_MAX_PARTS = 4096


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
    scopes = (SHAPES, LABELS, POINT_CLASSES, CLASSES)
    defaults: ClassVar = {"learning_rate": 0.004, "jitter": 0.002}
    spacings = (0.03, 0.06, 0.12, 0.24)
    takes = ("out", "field", "category")

    def describe(self, base: Config, training: Sequence[Shape], plan: Plan) -> Config:
        categories = tuple(sorted({shape.category for shape in training}))
        parts = {
            (categories.index(shape.category), code)
            for shape in training
            for code in np.unique(shape.labels[shape.labelled]).tolist()
            if code != UNLABELLED or plan.legacy
        }
        if not 2 <= len(parts) <= _MAX_PARTS:
            raise ValueError(
                f"training needs 2 to {_MAX_PARTS:,} parts, and field {base.label_field!r} gives "
                f"{len(parts):,}; check --label-field, --merge and --ignore"
            )
        owners, codes = zip(*sorted(parts), strict=True)
        if bare := [name for number, name in enumerate(categories) if number not in owners]:
            raise ValueError(
                f"the shapes in {bare[0]!r} have no point of a part that is not ignored"
            )
        setup = replace(base.shapes, categories=categories, owners=owners)
        return replace(base, setup=setup, codes=codes, names=("",) * len(codes))

    def identities(self, config: Config) -> Sequence[Hashable]:
        return [(category, code) for category, codes in config.parts.items() for code in codes]

    def targets(self, config: Config, shape: Shape) -> np.ndarray:
        targets = np.full(len(shape.points), IGNORED)
        for output in config.shapes.outputs_of(shape.category):
            targets[shape.labelled & (shape.labels == config.codes[output])] = output
        return targets

    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        allowed = config.shapes.outputs_of(category)
        return np.array(config.codes, np.int32)[allowed][outputs.numpy()[:, allowed].argmax(axis=1)]

    def predictor(self, model: Model, request: Request, entries: Sequence[Entry]) -> "_Predictor":
        predictor = _Predictor(self, model, request, entries)
        predictor.field = request.field or "label"
        return predictor

    def score(
        self, config: Config, shapes: Sequence[Shape], results: Sequence[np.ndarray]
    ) -> PartScores:
        tallies = defaultdict[str, Tally](partial(Tally, None, config.relabelling, config.codes))
        shape_iou, learnt = defaultdict(list), config.parts
        for shape, result in zip(shapes, results, strict=True):
            known = shape.labelled | ~config.relabelling.kept(shape.labels)
            scored = tallies[shape.category].add(shape.labels, result, known)
            if scored.any():
                iou = _mean_iou(shape.labels[scored], result[scored], learnt[shape.category])
                shape_iou[shape.category].append(iou)
        if not shape_iou:
            raise ValueError(NOTHING_TO_SCORE)
        return PartScores(
            {name: tallies[name].scores(lambda _: "") for name in sorted(shape_iou)},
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


class _Predictor(ShapePredictor):
    def category(self, entry: Entry) -> str:
        known, given = list(self.model.parts), self.request.category
        if given is None and len(known) == 1:
            return known[0]
        folders = [] if entry.layout.read else folders_above(entry.path)  # a scan has none
        for name in folders if given is None else [given]:
            if name in known:
                return name
        raise ValueError(f"--category must name the kind of shape, one of: {', '.join(known)}")

    def prediction(self, source: Source, shape: Shape, result: np.ndarray) -> Prediction:
        labels = at_points_of(source, shape, result, UNLABELLED)
        return Prediction(labelled=source.usable, labels=labels)


TASK = Parts()
