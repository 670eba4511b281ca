"""The task "segment": a class for each point of a scene."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.classes import BUILDING, GROUND, LABEL_FIELDS, UNLABELLED, Relabelling
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import IGNORED
from pointcarlo.progress import log
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.tasks import options as scope
from pointcarlo.tasks import scene_task
from pointcarlo.tasks.base import (
    Loss,
    Metric,
    Plan,
    Table,
    TrainingData,
    class_weights,
    percent,
    weighted_mean,
)
from pointcarlo.tasks.prediction import Request
from pointcarlo.tasks.scene_task import SceneTask, is_deep
from pointcarlo.tasks.scores import Scores, Tally
from pointcarlo.tasks.segment_predictor import SegmentPredictor, best_classes
from pointcarlo.training.augment import DEEP_KINDS, KINDS, OWN_CLASSES, SIMULATIONS
from pointcarlo.training.evidence import Evidence, examine

_MAX_CLASSES = 256
_OUTDOOR_KINDS = ("terrain", "sensors", "canopy", "strips", "rough", "strays", *SIMULATIONS)


class Segment(SceneTask):
    name = "segment"
    metric = Metric("mean_iou", "mIoU (%)")
    scopes = (scope.SCENES, scope.LABELS, scope.POINT_CLASSES, scope.CLASSES, scope.SCENE_CLASSES)
    defaults: ClassVar = {"class_weights": "balanced"}
    takes = (*SceneTask.takes, "confidence", "keep", "lock", "height", "vegetation")
    takes += ("classes", "merge", "ignore", "either")

    def check_labels(self, labels: Counter[int], reading: Reading, field: str) -> None:
        if (count := len(labels.keys() - {NO_LABEL, *reading.relabelling.ignore})) > _MAX_CLASSES:
            raise _unfit(field, f"{count:,} classes or more")

    def describe(
        self, base: Config, labels: Counter[int], samples: Sequence[Scene], plan: Plan
    ) -> tuple[Config, list[str]]:
        relabelling, field, start = base.relabelling, base.label_field, plan.start
        codes = labels.keys() - {NO_LABEL, *relabelling.ignore}
        if UNLABELLED in codes and not plan.legacy:
            log.info(
                f"{labels[UNLABELLED]:,} points of class -1 count as unlabelled, and are ignored"
            )
            codes.remove(UNLABELLED)
        sets = relabelling.sets()
        codes -= sets.keys()
        for code in sets.keys() & labels.keys():
            if not (members := set(sets[code]) - {*relabelling.ignore}):
                raise ValueError(f"every class that code {code} stands for is ignored")
            codes |= members
        if len(codes) < 2:
            raise _unfit(field, f"only class {min(codes)}" if codes else "0 classes")

        is_standard = field == LABEL_FIELDS[0]
        evidence = (
            Evidence(False, is_standard) if plan.legacy else examine(samples, base.scenes.spacing)
        )
        if is_standard and evidence.contradicts:
            log.info("class 2 is not the lowest surface, so the codes are taken to be your own")
            is_standard = False
        if (
            start
            and start.has_standard_codes
            and not plan.legacy
            and (is_standard or evidence.has_houses)
        ):
            is_standard = True
            codes |= set(start.codes) - {
                *relabelling.ignore,
                *dict(relabelling.merge),
                *sets.keys(),
            }

        layout, ordered = plan.training[0].layout, tuple(sorted(codes))
        names = (relabelling.standard_name(code) if is_standard else "" for code in ordered)
        named = tuple(map(layout.class_names.get, ordered, names))
        has_ground = GROUND in codes and not evidence.contradicts
        if (asked := plan.options.ground) == "checked" and not has_ground:
            raise ValueError("the ground can be checked only where class 2 is the lowest surface")
        checks = asked == "checked" if asked else base.scenes.checked_ground and has_ground
        setup = replace(base.scenes, checked_ground=checks)
        config = replace(base, codes=ordered, names=named, setup=setup)
        return config, _kinds(config, labels, evidence, plan)

    def groups(self, config: Config) -> Sequence[int]:
        return (*config.codes, *config.relabelling.sets())

    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        """An index among the classes, which the sets follow."""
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

    def loss(self, data: TrainingData, device: torch.device) -> Loss:
        if not data.config.relabelling.either:
            return super().loss(data, device)
        return partial(
            set_loss,
            barred=~membership(data.config).to(device),
            weights=class_weights(data, device),
        )

    def decode(self, config: Config, outputs: Tensor) -> Sequence[Tensor]:
        return best_classes(outputs)

    def predictor(
        self, model: Model, request: Request, entries: Sequence[Entry]
    ) -> SegmentPredictor:
        return SegmentPredictor(self, model, request, entries)

    def scorer(self, config: Config, request: Request) -> "_Scorer":
        return _Scorer(config, request)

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


def _kinds(config: Config, labels: Counter[int], evidence: Evidence, plan: Plan) -> list[str]:
    """The kinds of augmentation that were asked for, or else those that the data bears out."""
    # A simulated point can be given its returns, but not a colour or an intensity.
    needs_fields = None in config.inputs.defaults.values()
    present = labels.keys() & config.codes
    impossible = [k for k, codes in SIMULATIONS.items() if needs_fields or {*codes} - present]
    if (asked := plan.options.augment) is not None:
        for kind in (kind for kind in asked if kind in impossible):
            codes = " and ".join(map(str, SIMULATIONS[kind]))
            raise ValueError(
                f"augmentation by {kind} needs points of class {codes}, and no inputs but the "
                "return numbers"
            )
        return asked
    unfit = {*impossible}
    if plan.training[0].layout.indoors or config.scenes.spacing <= scene_task.COARSEST_INDOORS:
        unfit.update(_OUTDOOR_KINDS)
    if not evidence.has_houses:
        unfit.update(kind for kind, codes in SIMULATIONS.items() if BUILDING in codes)
        unfit.update(() if config.has_standard_codes else SIMULATIONS)
    # These teach little but their own class.
    taught = {*config.codes, *dict(config.relabelling.merge)}
    unfit.update(kind for kind, code in OWN_CLASSES.items() if code not in taught)
    return [kind for kind in (DEEP_KINDS if is_deep(config) else KINDS) if kind not in unfit]


def membership(config: Config) -> Tensor:
    """[targets, classes]: which classes are right for each class, and then for each set."""
    rows = [*([code] for code in config.codes), *config.relabelling.sets().values()]
    return torch.tensor([[code in members for code in config.codes] for members in rows])


def set_loss(scores: Tensor, targets: Tensor, barred: Tensor, weights: Tensor) -> Tensor:
    """Minus the log of the summed probability of the classes that are right."""
    rows = targets.clamp(min=0)
    right = scores.masked_fill(barred[rows], -torch.inf).logsumexp(dim=1)
    return weighted_mean(scores.logsumexp(dim=1) - right, weights[rows] * (targets != IGNORED))


def _unfit(field: str, found: str) -> ValueError:
    return ValueError(
        f"training needs 2 to {_MAX_CLASSES} classes, and field {field!r} gives {found}; "
        "check --label-field, --merge and --ignore"
    )


class _Scorer:
    def __init__(self, config: Config, request: Request) -> None:
        self._config = config
        self._relabelling = config.relabelling.then(
            Relabelling.of(request.merge, request.ignore, request.either)
        )
        self._tally = Tally(request.classes, self._relabelling, learnt=config.codes)

    @property
    def has_scores(self) -> bool:
        return self._tally.has_scores

    def add(self, labels: np.ndarray, results: Sequence[np.ndarray]) -> None:
        self._tally.add(labels, np.array(self._config.codes).take(results[0]), labels != NO_LABEL)

    def scores(self) -> Scores:
        config = self._config
        names = dict(zip(config.codes, config.names, strict=True))
        standard = self._relabelling.standard_name if config.has_standard_codes else lambda _: ""
        return self._tally.scores(lambda code: standard(code) or names.get(code, ""))


TASK = Segment()
