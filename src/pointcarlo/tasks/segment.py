"""The task "segment": a class for each point of a scene."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pointcarlo.classes import LABEL_FIELDS, UNLABELLED, Relabelling
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import IGNORED
from pointcarlo.progress import log
from pointcarlo.survey.scene import NO_LABEL
from pointcarlo.tasks import CLASSES, LABELS, POINT_CLASSES, SCENE_CLASSES, SCENES
from pointcarlo.tasks.base import Loss, Metric, Table, percent, weighted_mean
from pointcarlo.tasks.scenes import SceneTask, TrainingLabels
from pointcarlo.tasks.scores import ConfusionMatrix, Scores

_MAX_CLASSES = 256


class Segment(SceneTask):
    name = "segment"
    metric = Metric("mean_iou", "mIoU (%)")
    scopes = (SCENES, LABELS, POINT_CLASSES, CLASSES, SCENE_CLASSES)
    defaults: ClassVar = {"class_weights": "balanced"}
    columns = ("label", "confidence")

    def check_labels(self, counts: Counter[int], relabelling: Relabelling, field: str) -> None:
        if (count := len(counts.keys() - {NO_LABEL, *relabelling.ignore})) > _MAX_CLASSES:
            raise _unfit(field, f"{count:,} classes or more")

    def describe(self, base: Config, labels: TrainingLabels, start: Config | None) -> Config:
        relabelling, field, counts = base.relabelling, base.label_field, labels.counts
        codes = counts.keys() - {NO_LABEL, *relabelling.ignore}
        if UNLABELLED in codes:
            log.info(
                f"{counts[UNLABELLED]:,} points of class -1 count as unlabelled, and are ignored"
            )
            codes.remove(UNLABELLED)
        sets = relabelling.sets()
        codes -= sets.keys()
        for code in sets.keys() & counts.keys():
            if not (members := set(sets[code]) - {*relabelling.ignore}):
                raise ValueError(f"every class that code {code} stands for is ignored")
            codes |= members
        if len(codes) < 2:
            raise _unfit(field, f"only class {min(codes)}" if codes else "0 classes")

        is_standard = field == LABEL_FIELDS[0]
        if is_standard and labels.evidence.contradicts:
            log.info(
                "class 2 is not the lowest surface, so the codes are assumed to be your own and "
                "not the LAS standard's"
            )
            is_standard = False
        if start and start.has_standard_codes and (is_standard or labels.evidence.has_houses):
            is_standard = True
            codes |= set(start.codes) - {*relabelling.ignore, *dict(relabelling.merge), *sets}
        ordered = tuple(sorted(codes))
        names = (relabelling.standard_name(code) if is_standard else "" for code in ordered)
        named = tuple(map(labels.names.get, ordered, names))
        return replace(base, codes=ordered, names=named, outputs=0)

    def groups(self, config: Config) -> Sequence[int]:
        return (*config.codes, *config.relabelling.sets())

    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        """Returns each label's index among the classes, which are followed by the sets."""
        if not config.codes:
            return np.full(len(labels), IGNORED)
        if len(labels) > _MAX_CLASSES and labels.max() < _MAX_CLASSES:  # a table is faster
            targets = self._indices(config, np.arange(_MAX_CLASSES)).take(labels, mode="clip")
            if len(rows := np.flatnonzero(labels < 0)):
                targets[rows] = self._indices(config, labels[rows])
            return targets
        return self._indices(config, labels)

    def _indices(self, config: Config, labels: np.ndarray) -> np.ndarray:
        order = np.argsort(groups := self.groups(config), kind="stable")
        labels = config.relabelling.merged(labels)  # simulated points have not been merged
        codes = np.array(groups, labels.dtype)[order]
        places = codes.searchsorted(labels, side="right") - 1
        return np.where(codes.take(places) == labels, order.take(places), IGNORED)

    def loss(self, config: Config, class_weights: Tensor) -> Loss:
        if not config.relabelling.either:
            return super().loss(config, class_weights)
        barred = ~membership(config).to(class_weights.device)
        return partial(set_loss, barred=barred, weights=class_weights)

    def decode(self, config: Config, outputs: Tensor, barred: Collection[int]) -> dict[str, Tensor]:
        allowed = outputs
        if excluded := [output for output, code in enumerate(config.codes) if code in barred]:
            allowed = outputs.clone()
            allowed[:, excluded] = -torch.inf
        highest, best = allowed.max(dim=1, keepdim=True)
        codes = torch.tensor(config.codes, dtype=torch.int32, device=outputs.device)
        confidence = 1 / (outputs - highest).exp().sum(dim=1)
        return {"label": codes.take(best[:, 0]), "confidence": confidence.half()}

    def default_field(self, config: Config) -> str:
        return LABEL_FIELDS[0]

    def scorer(
        self, config: Config, further: Relabelling, only: Collection[int] | None
    ) -> "_ClassScorer":
        return _ClassScorer(config, further, only)

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        totals = {"mean IoU": scores["mean_iou"], "accuracy": scores["accuracy"]}
        if errors := scores.get("ground_errors"):
            names = {"type_1": "type I", "type_2": "type II", "total": "total"}
            totals |= {f"ground, {names[key]} error": share for key, share in errors.items()}
        return {name: percent(share) for name, share in totals.items()}

    def table(self, scores: Mapping[str, Any]) -> Table:
        def row(name: str, entry: Mapping[str, Any]) -> list[str]:
            shares = (
                percent(entry[key]) if key in entry else ""
                for key in ("iou", "precision", "recall")
            )
            return [f"{entry['code']} {name}", f"{entry['count']:,}", *shares]

        return [
            ["class", "points", "IoU", "precision", "recall"],
            *(row(entry["name"], entry) for entry in scores["classes"]),
            *(row("(a set)", entry) for entry in scores.get("either", ())),
            *([name, "", figure, "", ""] for name, figure in self.totals(scores).items()),
        ]


def membership(config: Config) -> Tensor:
    """Returns [targets, classes]: the classes that are right for each class and each set."""
    rows = [*([code] for code in config.codes), *config.relabelling.sets().values()]
    return torch.tensor([[code in members for code in config.codes] for members in rows])


def set_loss(scores: Tensor, targets: Tensor, barred: Tensor, weights: Tensor) -> Tensor:
    """Returns minus the log of the summed probability of the classes that are right."""
    rows = targets.clamp(min=0)
    right = scores.masked_fill(barred[rows], -torch.inf).logsumexp(dim=1)
    return weighted_mean(scores.logsumexp(dim=1) - right, weights[rows] * (targets != IGNORED))


def _unfit(field: str, found: str) -> ValueError:
    return ValueError(
        f"training needs 2 to {_MAX_CLASSES} classes, and field {field!r} gives {found}; "
        "check --label-field, --merge and --ignore"
    )


class _ClassScorer:
    def __init__(self, config: Config, further: Relabelling, only: Collection[int] | None) -> None:
        self._config, self._relabelling = config, config.relabelling.then(further)
        self._matrix = ConfusionMatrix(only, self._relabelling, learnt=config.codes)

    @property
    def has_scores(self) -> bool:
        return self._matrix.has_scores

    def add(self, truth: np.ndarray, results: np.ndarray) -> None:
        self._matrix.add(truth, results, truth != NO_LABEL)

    def update(self, other: "_ClassScorer") -> None:
        self._matrix.update(other._matrix)

    def scores(self) -> Scores:
        config = self._config
        names = dict(zip(config.codes, config.names, strict=True))
        standard = self._relabelling.standard_name if config.has_standard_codes else lambda _: ""
        return self._matrix.scores(lambda code: standard(code) or names.get(code, ""))


TASK = Segment()
