"""Scores from one confusion matrix, pooled over all points."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Scores:
    """How well predictions match the true classes. Scores are fractions from 0 to 1.

    Attributes:
        classes: Code and name of each row and column of `confusion`, in order.
        confusion: Counts of points, or of shapes for a classifier. The row is the true
            class and the column the predicted one.
    """

    classes: dict[int, str]
    confusion: np.ndarray

    @property
    def counts(self) -> dict[int, int]:
        """The number of scored points or shapes of each class that has any."""
        totals = self.confusion.sum(axis=1).tolist()
        return {code: total for code, total in zip(self.classes, totals, strict=True) if total}

    @property
    def iou(self) -> dict[int, float]:
        """Intersection over union of each class that has scored points."""
        hits = self.confusion.diagonal()
        unions = self.confusion.sum(axis=0) + self.confusion.sum(axis=1) - hits
        present = self.counts
        return {
            code: float(hit / union)
            for code, hit, union in zip(self.classes, hits, unions, strict=True)
            if code in present
        }

    @property
    def recall(self) -> dict[int, float]:
        """The share of each class's points or shapes that are right."""
        hits = dict(zip(self.classes, self.confusion.diagonal().tolist(), strict=True))
        return {code: hits[code] / count for code, count in self.counts.items()}

    @property
    def mean_iou(self) -> float:
        return float(np.mean(list(self.iou.values())))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    def _as_json(self) -> dict[str, Any]:
        counts, recall = self.counts, self.recall
        classes = [
            {
                "code": code,
                "name": self.classes[code],
                "count": counts[code],
                "iou": iou,
                "recall": recall[code],
            }
            for code, iou in self.iou.items()
        ]
        return {
            "mean_iou": self.mean_iou,
            "mean_recall": float(np.mean(list(recall.values()))),
            "accuracy": self.accuracy,
            "classes": classes,
            "confusion": {
                "codes": list(self.classes),
                "names": list(self.classes.values()),
                "counts": self.confusion.tolist(),
            },
        }


class Tally:
    """Counts (true code, predicted code) pairs over any number of files."""

    def __init__(self, only: Collection[int] | None = None) -> None:
        self._only = only
        self._counts: Counter[tuple[int, int]] = Counter()

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        for code in np.unique(truth).tolist():
            if self._only is None or code in self._only:
                guesses, counts = np.unique(predicted[truth == code], return_counts=True)
                for guess, count in zip(guesses.tolist(), counts.tolist(), strict=True):
                    self._counts[code, guess] += count

    def scores(self, name_of: Callable[[int], str]) -> Scores:
        if not self._counts:
            raise ValueError("no point can be scored: none has a class that is not left out")
        codes = sorted({code for pair in self._counts for code in pair})
        confusion = np.array([[self._counts[true, guess] for guess in codes] for true in codes])
        return Scores({code: name_of(code) for code in codes}, confusion)
