"""Scoring a model on whole shapes, under a sampling protocol."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointcarlo.data._protocols import surviving_rows
from pointcarlo.data._shapes import Shape
from pointcarlo.inference._scores import Scores, Tally
from pointcarlo.inference._segment import Progress
from pointcarlo.inference._shapes import ShapeRunner
from pointcarlo.io import FileError
from pointcarlo.models._description import Description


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
            {
                "name": name,
                "shapes": len(self.shape_iou[name]),
                "instance_iou": float(self.shape_iou[name].mean()),
                **scores._as_json(),
            }
            for name, scores in self.categories.items()
        ]
        return {
            "accuracy": self.accuracy,
            "instance_iou": self.instance_iou,
            "categories": categories,
        }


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


AnyScores = Scores | PartScores | NormalScores


def score_shapes(
    runner: ShapeRunner,
    shapes: Sequence[Shape],
    protocol: str = "uniform",
    seed: int = 0,
    progress: Progress | None = None,
) -> AnyScores:
    description = runner.description
    check_categories(shapes, description)
    shapes = [
        shape.take(surviving_rows(protocol, shape.points, shape.normals, shape.name, seed, number))
        for number, shape in enumerate(shapes)
    ]
    results = runner.results(shapes, progress)
    if description.task == "normals":
        return score_normals(shapes, results)
    if description.task == "parts":
        return score_parts(shapes, results, description)
    tally = Tally()
    truth = [description.shapes.category_index(shape.category) for shape in shapes]
    tally.add(np.array(truth), np.argmax(results, axis=1))
    return tally.scores(description.names.__getitem__)


def check_categories(shapes: Sequence[Shape], description: Description) -> None:
    known = description.shapes.categories
    for shape in shapes:
        if known and shape.category not in known:
            raise FileError(
                shape.name,
                f"its folder makes it a {shape.category!r}, which is not among the training "
                f"shapes' categories: {', '.join(known)}",
            )


def score_normals(shapes: Sequence[Shape], results: Sequence[np.ndarray]) -> NormalScores:
    truth = np.concatenate([shape.normals for shape in shapes], dtype=np.float64)
    cosines = (truth * np.concatenate(results)).sum(axis=1)[truth.any(axis=1)]
    angles = np.degrees(np.arccos(cosines.clip(-1, 1)))
    return NormalScores(float(angles.mean()), float(np.minimum(angles, 180 - angles).mean()))


def score_parts(
    shapes: Sequence[Shape], results: Sequence[np.ndarray], description: Description
) -> PartScores:
    tallies: dict[str, Tally] = defaultdict(Tally)
    shape_iou = defaultdict(list)
    for shape, result in zip(shapes, results, strict=True):
        truth, predicted = shape.labels[shape.labelled], result[shape.labelled]
        if len(truth) == 0:
            continue
        tallies[shape.category].add(truth, predicted)
        learnt = [description.codes[i] for i in description.shapes.outputs_of(shape.category)]
        parts = np.union1d(learnt, truth)[:, None]
        hits = ((truth == parts) & (predicted == parts)).sum(axis=1)
        unions = ((truth == parts) | (predicted == parts)).sum(axis=1)
        shape_iou[shape.category].append(np.where(unions, hits / unions.clip(min=1), 1).mean())
    if not tallies:
        raise ValueError("no point can be scored: none has a class that is not left out")
    return PartScores(
        {name: tallies[name].scores(lambda _: "") for name in sorted(tallies)},
        {name: np.array(shape_iou[name]) for name in sorted(tallies)},
    )
