"""The task "classify": a class for each shape."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from pointcarlo.model_file.config import Config
from pointcarlo.shapes.reader import Shape
from pointcarlo.tasks import CLASSES, SHAPES
from pointcarlo.tasks.base import Metric, Table, percent
from pointcarlo.tasks.scores import ConfusionMatrix, Scores
from pointcarlo.tasks.shapes import ShapeTask


class Classify(ShapeTask):
    name = "classify"
    metric = Metric("accuracy", "accuracy (%)")
    # With the paper's dropout, in the recipes that it gives for its results.
    networks: ClassVar = {
        "Encoder": {"head_dropout": 0.5},
        "MCClassS": {"head_dropout": 0.5},
        "MCClass": {"dropout": 0.2, "head_dropout": 0.5},
        "MCClassH": {"dropout": 0.2, "head_dropout": 0.5},
    }
    compared_network = "MCClassS"
    scopes = (SHAPES, CLASSES)
    defaults: ClassVar = {"learning_rate": 0.004, "jitter": 0.005}
    points = 1024
    spacings = (0.05, 0.1, 0.2)
    columns = ()
    per_point = False
    # Whole shapes are few and soon memorised; softened targets keep their gradients alive.
    label_smoothing = 0.2

    def describe(self, base: Config, training: Sequence[Shape]) -> Config:
        categories = tuple(sorted({shape.category for shape in training}))
        if len(categories) < 2:
            raise ValueError(
                f"every shape is in the folder {categories[0]!r}, and classifying needs two "
                "classes or more, laid out as <class>/<train|test>/<file>"
            )
        setup = replace(base.shapes, categories=categories)
        return replace(base, setup=setup, codes=tuple(range(len(categories))), names=categories)

    def identities(self, config: Config) -> Sequence[Hashable]:
        return config.names

    def targets(self, config: Config, shape: Shape) -> np.ndarray:
        return np.array([config.shapes.category_index(shape.category)])

    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        return outputs[0].softmax(dim=0).numpy()

    def score(
        self, config: Config, shapes: Sequence[Shape], results: Sequence[np.ndarray]
    ) -> Scores:
        matrix, truth = (
            ConfusionMatrix(),
            np.concatenate([self.targets(config, shape) for shape in shapes]),
        )
        matrix.add(truth, np.argmax(results, axis=1))
        return matrix.scores(config.names.__getitem__)

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {
            "mean of classes": percent(scores["mean_recall"]),
            "accuracy": percent(scores["accuracy"]),
        }

    def table(self, scores: Mapping[str, Any]) -> Table:
        rows = ([c["name"], f"{c['count']:,}", percent(c["recall"])] for c in scores["classes"])
        totals = ([name, "", figure] for name, figure in self.totals(scores).items())
        return [["class", "shapes", "accuracy"], *rows, *totals]


TASK = Classify()
