"""Scores from one confusion matrix, pooled over all points."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from pointcarlo._classes import AS_THEY_ARE, UNLABELLED, Relabelling
from pointcarlo._progress import log

NOTHING_TO_SCORE = "no point can be scored: none has a class that is not left out"


@dataclass(frozen=True, eq=False)
class Scores:
    """How well predictions match the true classes. Scores are fractions from 0 to 1.

    Attributes:
        classes: Code and name of each row and column of `confusion`, in order.
        confusion: Counts of points, or of shapes for a classifier. The row is the true
            class and the column the predicted one.
        left_out: The number of points of each true class that were not scored. Those without a
            class count as -1.
    """

    classes: dict[int, str]
    confusion: np.ndarray
    _: KW_ONLY
    left_out: dict[int, int] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Scores(**state)))  # an older pickle lacks the later attributes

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
            "left_out": [{"code": code, "count": n} for code, n in self.left_out.items()],
            "confusion": {
                "codes": list(self.classes),
                "names": list(self.classes.values()),
                "counts": self.confusion.tolist(),
            },
        }


class Tally:
    """Counts (true code, predicted code) pairs over any number of files.

    Args:
        only: The true classes to score, after merging; by default, all that are not ignored.
        relabelling: Merges both codes, and ignores true ones.
        learnt: The model's classes. -1 stands for no class, unless it is among them.
    """

    def __init__(
        self,
        only: Collection[int] | None = None,
        relabelling: Relabelling = AS_THEY_ARE,
        learnt: Collection[int] = (),
    ) -> None:
        for old, new in relabelling.merge:
            if only and old in only:
                raise ValueError(f"class {old} cannot be scored: it is merged into {new}")
        self._only, self._relabelling = only, relabelling
        self._scores_unlabelled = UNLABELLED in learnt
        self._counts: Counter[tuple[int, int]] = Counter()
        self._left_out: Counter[int] = Counter()

    def add(self, truth: np.ndarray, predicted: np.ndarray, known: Any = True) -> np.ndarray:
        """Returns which points are scored. Those that are not `known` have no true class."""
        merged = self._relabelling.merged(truth)
        scored = known & self._relabelling.kept(truth)
        if self._only is not None:
            scored &= np.isin(merged, list(self._only))
        if not self._scores_unlabelled:
            scored &= merged != UNLABELLED
        codes, counts = np.unique(np.where(known, truth, UNLABELLED)[~scored], return_counts=True)
        self._left_out.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
        # Two 32-bit codes in one number, which sorts far faster than pairs do.
        pairs = (merged[scored] << 32) + self._relabelling.merged(predicted[scored]) + 2**31
        for pair, count in zip(
            *map(np.ndarray.tolist, np.unique(pairs, return_counts=True)), strict=True
        ):
            self._counts[pair >> 32, pair % 2**32 - 2**31] += count
        return scored

    def scores(self, name_of: Callable[[int], str]) -> Scores:
        if not self._counts:
            raise ValueError(NOTHING_TO_SCORE)
        if absent := sorted(set(self._only or ()) - {true for true, _ in self._counts}):
            log.info(
                "left out of the mean, having no points: class %s", ", ".join(map(str, absent))
            )
        codes = sorted({code for pair in self._counts for code in pair})
        confusion = np.array([[self._counts[true, guess] for guess in codes] for true in codes])
        left_out = dict(sorted(self._left_out.items()))
        return Scores({code: name_of(code) for code in codes}, confusion, left_out=left_out)
