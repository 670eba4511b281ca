"""Scores from one confusion matrix, pooled over all points."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from pointcarlo import upgrade
from pointcarlo.classes import AS_THEY_ARE, GROUND, UNLABELLED, Relabelling
from pointcarlo.public import public

NOTHING_TO_SCORE = "no point can be scored: each one is unlabelled or has a class that is left out"


@public()
@dataclass(frozen=True, eq=False)
class Scores:
    """How well predictions match the true classes. Scores are fractions from 0 to 1.

    Attributes:
        classes: The code and name of each row and column of `confusion`, in order.
        confusion: Counts of points, or of shapes for a classifier. The row is the true
            class and the column the predicted one.
        left_out: The number of points of each true class that were not scored. Those without a
            class count as -1.
        either: The codes that mean "one of these classes". They have no IoU, and a prediction
            among their classes lies on the diagonal.
        unpaired: With a reference, the numbers of predicted and of true points without a partner.
        files: With `per_file`, the scores of each file that has points to score.
    """

    classes: dict[int, str]
    confusion: np.ndarray
    _: KW_ONLY
    left_out: dict[int, int] = field(default_factory=dict)
    either: tuple[int, ...] = ()
    unpaired: tuple[int, int] | None = None
    files: dict[Path, "Scores"] = field(default_factory=dict)

    __setstate__ = upgrade.restore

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
        present = self.counts.keys() - self.either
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
    def precision(self) -> dict[int, float]:
        """The share of the predictions of each class that are right; 0 where there are none."""
        shares = self.confusion.diagonal() / self.confusion.sum(axis=0).clip(min=1)
        return {
            c: share
            for c, share in zip(self.classes, shares.tolist(), strict=True)
            if c in self.iou
        }

    @property
    def ground_errors(self) -> dict[str, float] | None:
        """The errors in telling the ground from the rest, if class 2 is the ground.

        "type_1" is the share of the ground that is called something else, "type_2" that of the
        other points that are called ground, and "total" that of all points that are either.
        """
        if self.classes.get(GROUND) != "ground":
            return None
        place, total = list(self.classes).index(GROUND), int(self.confusion.sum())
        true, hits = int(self.confusion[place].sum()), int(self.confusion[place, place])
        missed, false = true - hits, int(self.confusion[:, place].sum()) - hits
        shares = missed / max(true, 1), false / max(total - true, 1), (missed + false) / total
        return dict(zip(("type_1", "type_2", "total"), shares, strict=True))

    @property
    def mean_iou(self) -> float:
        """The mean of `iou` over its classes."""
        return float(np.mean(list(self.iou.values()) or 0))

    @property
    def accuracy(self) -> float:
        """The share of all the scored points or shapes that are right."""
        return float(self.confusion.trace() / self.confusion.sum())

    def _as_json(self) -> dict[str, Any]:
        counts, recall, precision = self.counts, self.recall, self.precision
        classes = [
            {
                "code": code,
                "name": self.classes[code],
                "count": counts[code],
                "iou": iou,
                "precision": precision[code],
                "recall": recall[code],
            }
            for code, iou in self.iou.items()
        ]
        optional = {
            "ground_errors": self.ground_errors,
            "either": [{"code": c, "count": counts[c], "recall": recall[c]} for c in self.either],
            "unpaired": self.unpaired
            and dict(zip(("predicted", "reference"), self.unpaired, strict=True)),
            "files": [{"file": str(file), **each._as_json()} for file, each in self.files.items()],
        }
        return {
            "mean_iou": self.mean_iou,
            "mean_recall": float(np.mean([recall[code] for code in self.iou] or 0)),
            "accuracy": self.accuracy,
            "classes": classes,
            "left_out": [{"code": code, "count": n} for code, n in self.left_out.items()],
            "confusion": {
                "codes": list(self.classes),
                "names": list(self.classes.values()),
                "counts": self.confusion.tolist(),
            },
            **{key: value for key, value in optional.items() if value},
        }


class ConfusionMatrix:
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
        self._only, self._relabelling, self._sets = only, relabelling, relabelling.sets()
        self._scores_unlabelled = UNLABELLED in learnt
        self._counts: Counter[tuple[int, int]] = Counter()
        self._left_out: Counter[int] = Counter()

    @property
    def has_scores(self) -> bool:
        return bool(self._counts)

    def update(self, other: Self) -> None:
        self._counts += other._counts
        self._left_out += other._left_out

    def add(self, truth: np.ndarray, predicted: np.ndarray, known: Any = True) -> np.ndarray:
        """Returns which points are scored. Those that are not `known` have no true class."""
        merged = self._relabelling.merged(truth)
        scored = known & self._relabelling.kept(truth)
        if self._only is not None:
            scored &= np.isin(merged, list(self._only))
        if not self._scores_unlabelled:
            scored &= merged != UNLABELLED
        left_out = np.where(known, truth, np.int32(UNLABELLED))[~scored]  # widens unsigned codes
        codes, counts = np.unique(left_out, return_counts=True)
        self._left_out.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
        # Two 32-bit codes in one number, which sorts far faster than pairs do.
        pairs = (merged[scored] << 32) + self._relabelling.merged(predicted[scored]) + 2**31
        for pair, count in zip(
            *map(np.ndarray.tolist, np.unique(pairs, return_counts=True)), strict=True
        ):
            true, guess = pair >> 32, pair % 2**32 - 2**31
            self._counts[true, true if guess in self._sets.get(true, ()) else guess] += count
        return scored

    def scores(self, name_of: Callable[[int], str]) -> Scores:
        if not self._counts:
            raise ValueError(NOTHING_TO_SCORE)
        codes = sorted({code for pair in self._counts for code in pair})
        confusion = np.array([[self._counts[true, guess] for guess in codes] for true in codes])
        either = tuple(sorted(self._sets.keys() & {true for true, _ in self._counts}))
        names = {code: "" if code in either else name_of(code) for code in codes}
        return Scores(
            names, confusion, left_out=dict(sorted(self._left_out.items())), either=either
        )
