"""The task "segment": a class for each point of a scene."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from pointcarlo._classes import BUILDING, GROUND, LABEL_FIELDS, UNLABELLED, Relabelling
from pointcarlo._progress import Progress, log
from pointcarlo.checkpoint import Model
from pointcarlo.checkpoint.config import Config
from pointcarlo.datasets.batch import IGNORED
from pointcarlo.datasets.entry import Entry
from pointcarlo.evaluation.scores import Scores, Tally
from pointcarlo.scenes.augment import KINDS
from pointcarlo.scenes.evidence import Evidence, examine
from pointcarlo.scenes.reader import Reading
from pointcarlo.scenes.scene import NO_LABEL, Scene
from pointcarlo.scenes.survey import Site
from pointcarlo.tasks import options as scope
from pointcarlo.tasks import scene_task
from pointcarlo.tasks.base import Metric, Plan, Table, percent
from pointcarlo.tasks.prediction import Prediction, Request
from pointcarlo.tasks.scene_task import ScenePredictor, SceneTask

_MAX_CLASSES = 256
_OUTDOOR_KINDS = ("terrain", "houses", "sensors", "strays")


class Segment(SceneTask):
    name = "segment"
    metric = Metric("mean_iou", "mIoU (%)")
    scopes = (scope.SCENES, scope.LABELS, scope.POINT_CLASSES, scope.CLASSES)
    defaults: ClassVar = {"class_weights": "balanced"}
    takes = (*SceneTask.takes, "confidence", "keep", "classes", "merge", "ignore")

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
        if len(codes) < 2:
            raise _unfit(field, f"only class {min(codes)}" if codes else "0 classes")

        is_standard = field == LABEL_FIELDS[0]
        evidence = (
            Evidence(False, is_standard) if plan.legacy else examine(samples, base.scenes.spacing)
        )
        if is_standard and evidence.contradicts:
            log.info("class 2 is not the lowest surface, so the codes are taken to be your own")
            is_standard = False
        can_build = {GROUND, BUILDING} <= codes and None not in base.inputs.defaults.values()
        if (
            start
            and start.has_standard_codes
            and not plan.legacy
            and (is_standard or evidence.has_houses)
        ):
            is_standard = True
            codes |= set(start.codes) - {*relabelling.ignore, *dict(relabelling.merge)}

        layout, ordered = plan.training[0].layout, tuple(sorted(codes))
        names = (relabelling.standard_name(code) if is_standard else "" for code in ordered)
        named = tuple(map(layout.class_names.get, ordered, names))
        kinds = plan.options.augment
        if kinds is None:
            is_indoors = layout.indoors or base.scenes.spacing <= scene_task.COARSEST_INDOORS
            unfit = (
                _OUTDOOR_KINDS
                if is_indoors
                else ()
                if can_build and evidence.has_houses
                else ["houses"]
            )
            kinds = [kind for kind in KINDS if kind not in unfit]
        elif "houses" in kinds and not can_build:
            # A roof can be given its returns, but not a colour or an intensity.
            raise ValueError(
                "houses need the classes 2 and 6, and no inputs but the return numbers"
            )
        return replace(base, codes=ordered, names=named), kinds

    def groups(self, config: Config) -> Sequence[int]:
        return config.codes

    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        codes = np.array(config.codes, labels.dtype)
        places = codes[:-1].searchsorted(labels)
        return np.where(codes.take(places) == labels, places, IGNORED)

    def decode(self, config: Config, outputs: Tensor) -> Sequence[Tensor]:
        """The index of each point's best class, and its probability."""
        highest, best = outputs.max(dim=1, keepdim=True)
        return best[:, 0].int(), (1 / (outputs - highest).exp().sum(dim=1)).half()

    def predictor(self, model: Model, request: Request, entries: Sequence[Entry]) -> "_Predictor":
        return _Predictor(self, model, request, entries)

    def scorer(self, config: Config, request: Request) -> "_Scorer":
        return _Scorer(config, request)

    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        return {"mean IoU": percent(scores["mean_iou"]), "accuracy": percent(scores["accuracy"])}

    def table(self, scores: Mapping[str, Any]) -> Table:
        return [
            ["class", "points", "IoU"],
            *(
                [f"{c['code']} {c['name']}", f"{c['count']:,}", percent(c["iou"])]
                for c in scores["classes"]
            ),
            *([name, "", figure] for name, figure in self.totals(scores).items()),
        ]


def _unfit(field: str, found: str) -> ValueError:
    return ValueError(
        f"training needs 2 to {_MAX_CLASSES} classes, and field {field!r} gives {found}; "
        "check --label-field, --merge and --ignore"
    )


class _Scorer:
    def __init__(self, config: Config, request: Request) -> None:
        self._config = config
        self._relabelling = config.relabelling.then(Relabelling.of(request.merge, request.ignore))
        self._tally = Tally(request.classes, self._relabelling, learnt=config.codes)

    def add(self, labels: np.ndarray, results: Sequence[np.ndarray]) -> None:
        self._tally.add(labels, np.array(self._config.codes).take(results[0]), labels != NO_LABEL)

    def scores(self) -> Scores:
        config = self._config
        names = dict(zip(config.codes, config.names, strict=True))
        standard = self._relabelling.standard_name if config.has_standard_codes else lambda _: ""
        return self._tally.scores(lambda code: standard(code) or names.get(code, ""))


class _Predictor(ScenePredictor):
    def __init__(
        self, task: Segment, model: Model, request: Request, entries: Sequence[Entry]
    ) -> None:
        reading = {"label_fields": LABEL_FIELDS, "label_purpose": "for the classes to keep"}
        super().__init__(task, model, request, entries, reading if request.keep else {})
        self.field = request.field or LABEL_FIELDS[0]
        self.extra = [] if request.confidence is None else [request.confidence]

    def codes(self, opened: Site | None = None) -> Sequence[int]:
        kept = opened.own.labels().keys() & self.request.keep if opened else ()
        return [*self.model.classes, *kept]

    def predict(self, site: Site, progress: Progress) -> Prediction:
        possible, count = self.codes(site), site.file.count
        codes = np.array(
            possible, np.uint8 if 0 <= min(possible) <= max(possible) < 256 else np.int32
        )
        labels, labelled = np.zeros(count, codes.dtype), np.zeros(count, bool)
        confidence = np.zeros(count, np.float16) if self.extra or self.request.arrays else None
        for records, (best, probability) in self.runner.blocks(site, progress):
            chosen, rows = codes.take(best), records["row"].astype(np.int64)
            if self.request.keep:
                is_kept = np.isin(records["label"], self.request.keep)
                chosen[is_kept], probability[is_kept] = records["label"][is_kept], 0
            labels[rows], labelled[rows] = chosen, True
            if confidence is not None:
                confidence[rows] = probability
        return Prediction(labelled=labelled, labels=labels, confidence=confidence)

    def extra_values(self, prediction: Prediction) -> Sequence[np.ndarray]:
        return [np.asarray(prediction.confidence) for _ in self.extra]


TASK = Segment()
