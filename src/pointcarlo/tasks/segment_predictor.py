"""Labelling scenes, with an analyst's controls: kept and locked classes, and heights."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.classes import GROUND, LABEL_FIELDS
from pointcarlo.model_file import Model
from pointcarlo.pipeline import heights
from pointcarlo.pipeline.runner import Labelled
from pointcarlo.progress import Progress, log, silent
from pointcarlo.survey.files import Site
from pointcarlo.survey.scene import WITHHELD
from pointcarlo.tasks.prediction import OnRows, Prediction, Request
from pointcarlo.tasks.scene_predictor import Opened, ScenePredictor
from pointcarlo.tasks.scene_task import SceneTask
from pointcarlo.threads import map_ahead

_VEGETATION = (3, 4, 5)
# Noise and, from 64 upwards, a producer's own artefacts.
_NOISE, _FIRST_ARTEFACT = (7, 18), 64


def best_classes(outputs: Tensor, barred: Sequence[int] = ()) -> Sequence[Tensor]:
    """The index of each point's best output that is not barred, and its probability."""
    allowed = outputs
    if barred:
        allowed = outputs.clone()
        allowed[:, barred] = -math.inf
    highest, best = allowed.max(dim=1, keepdim=True)
    return best[:, 0].int(), (1 / (outputs - highest).exp().sum(dim=1)).half()


class SegmentPredictor(ScenePredictor):
    def __init__(
        self, task: SceneTask, model: Model, request: Request, entries: Sequence[Entry]
    ) -> None:
        _check_controls(model, request)
        self._held = sorted({*request.keep, *request.lock})
        self._barred = [i for i, code in enumerate(model.classes) if code in request.lock]
        self._measures = bool(request.height or request.vegetation)
        super().__init__(
            task,
            model,
            request,
            entries,
            further_reach=heights.REACH + model._config.scenes.cell if self._measures else 0,
            label_fields=LABEL_FIELDS if self._held else (),
            label_purpose="for the classes to keep",
            keeps_withheld=bool(request.height),
        )
        self.hidden = [code for code in self._held if code in _NOISE or code >= _FIRST_ARTEFACT]
        self.hidden += [WITHHELD] * bool(request.height)
        self.field = request.field or LABEL_FIELDS[0]
        names = {"confidence": request.confidence, "height": request.height}
        self._written = {key: name for key, name in names.items() if isinstance(name, str)}
        self.extra = list(self._written.values())

    def decode(self, outputs: Tensor) -> Sequence[Tensor]:
        return best_classes(outputs, self._barred)

    def codes(self, opened: Opened | None = None) -> Sequence[int]:
        return self._codes(opened.site if opened else None)

    def stream(self, opened: Opened, progress: Progress, on_rows: OnRows) -> Prediction:
        site = opened.site
        if len(site.own) and (absent := sorted(set(self.request.lock) - set(self._codes(site)))):
            log.warning(
                "%s: no point has the locked class %d, so none gets it", site.file.name, absent[0]
            )
        return super().stream(opened, progress, on_rows)

    def label(self, site: Site, progress: Progress, on_rows: OnRows) -> Prediction:
        request, possible = self.request, self._codes(site)
        dtype = np.uint8 if 0 <= min(possible) <= max(possible) < 256 else np.int32
        labels, labelled = np.zeros(site.file.count, dtype), np.zeros(site.file.count, bool)
        wanted = request.arrays or request.confidence is not None
        confidence = np.zeros(len(labels), np.float16) if wanted else None
        prediction = Prediction(labelled=labelled, labels=labels, confidence=confidence)
        ground = (
            heights.Ground(site.own, self.model._config.scenes.spacing) if self._measures else None
        )

        def take(block: Labelled) -> None:
            records, (best, probability), finished = block
            (chosen, is_held), rows = self._chosen(records, best), records["row"].astype(np.int64)
            labels[rows], labelled[rows] = chosen, records["label"] != WITHHELD
            if confidence is not None:
                confidence[rows] = np.where(is_held, 0, probability)
            if ground:
                ground.add(records["point"][chosen == GROUND])
            else:
                on_rows(prediction, finished)

        for _ in map_ahead(take, self.blocks(site, progress), 1):  # beside the next block's run
            pass
        height = self._measure(site, ground, labels) if ground else None
        return replace(prediction, height=height, embeddings=self.embeddings)

    def extra_values(self, prediction: Prediction) -> Sequence[np.ndarray]:
        return [getattr(prediction, attribute) for attribute in self._written]

    def _codes(self, site: Site | None) -> Sequence[int]:
        held = sorted(site.own.labels().keys() & self._held) if site else ()
        own = [code for code in self.model.classes if code not in self.request.lock]
        return [*own, *(_VEGETATION if self.request.vegetation else ()), *held]

    def _chosen(self, records: np.ndarray, best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's class, and whether the file decided it."""
        is_held = np.isin(records["label"], [*self._held, *self.hidden])
        return np.where(is_held, records["label"], np.take(self.model._config.codes, best)), is_held

    def _measure(self, site: Site, ground: heights.Ground, labels: np.ndarray) -> np.ndarray | None:
        """The heights, if they are wanted. Splits the vegetation in `labels` by them."""
        # The neighbours' ground is labelled here again, so that no file waits for another's output.
        for other, wanted in [(scene, ground.wanted_from(scene)) for scene in site.around]:
            rest = [site.own, *(scene for scene in site.around if scene is not other)]
            for records, (best, *_), _ in self.runner.blocks(
                Site(site.file, other, rest), silent, self.hidden, wanted
            ):
                ground.add(records["point"][self._chosen(records, best)[0] == GROUND])
        height = np.full(len(labels), np.nan, np.float32) if self.request.height else None
        for records, found in ground.heights():
            rows = records["row"].astype(np.int64)
            if height is not None:
                height[rows] = found
            if limits := self.request.vegetation:
                split = np.isin(labels[rows], _VEGETATION) & ~np.isnan(found)
                split &= ~np.isin(records["label"], [*self._held, *self.hidden])
                labels[rows[split]] = np.take(_VEGETATION, np.digitize(found[split], limits))
        return height


def _check_controls(model: Model, request: Request) -> None:
    names, lock = model.classes, set(request.lock)
    if not names.keys() - lock:
        raise ValueError("lock names every class of the model, which leaves it none to give")
    control = "height" if request.height else "vegetation" if request.vegetation else None
    if control and names.get(GROUND) != "ground" and GROUND not in lock:
        raise ValueError(
            f"{control} needs the ground, and the model has no class 2 of that name; "
            "--lock 2 takes the ground from the files"
        )
    if request.vegetation and not any("vegetation" in names.get(code, "") for code in _VEGETATION):
        raise ValueError(
            "vegetation cannot be split: the model has no class 3, 4 or 5 of that name"
        )
    if request.vegetation and lock.intersection(_VEGETATION):
        raise ValueError("vegetation gives the classes 3, 4 and 5, so none of them can be locked")
