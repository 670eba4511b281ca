"""The output that compares the results with the truth."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointcarlo.classes import Relabelling
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.outputs.base import Output, Sink
from pointcarlo.progress import log_notes
from pointcarlo.tasks import SCENE_CLASSES, SCENES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.files import Sites
    from pointcarlo.survey.site import Block, Site
    from pointcarlo.tasks.scenes import Scorer


@dataclass
class Scoring(Output):
    classes: list[int] | None = option(
        kinds.CODES,
        "Score only the points of these true classes, as in 2,5,6. Predicting any other class "
        "for them counts as an error.",
        scope=SCENE_CLASSES,
    )
    merge: dict[int, int] | None = option(
        kinds.MERGES,
        "Treat several classes as one, in both the truth and the prediction, as in 3,4=5 (in "
        "Python, {3: 5, 4: 5}).",
        scope=SCENE_CLASSES,
    )
    ignore: list[int] | None = option(
        kinds.CODES,
        "Do not score the points of these true classes, as in 0,64-67.",
        scope=SCENE_CLASSES,
    )
    either: dict[int, list[int]] | None = option(
        kinds.SETS,
        "Declare a true code that means any one of several classes, as in 100=1,5,6 (in Python, "
        "{100: [1, 5, 6]}).",
        scope=SCENE_CLASSES,
    )
    per_file: bool = option(kinds.SWITCH, "Also give each file's scores.", False, SCENES)
    label_field: str | None = option(
        kinds.NAME, "The field that holds the true values. The default is the one used in training."
    )

    @property
    def relabelling(self) -> Relabelling:
        return Relabelling.of(self.merge, self.ignore or (), self.either)

    def configure(self, plan: Plan) -> None:
        from pointcarlo.catalogue.source import label_fields

        fields = label_fields(self.label_field, plan.config.label_field)
        plan.reading, plan.label_field = replace(plan.reading, label_fields=fields), None
        plan.needed.add(plan.task.columns[0])
        self._scorer(plan)  # refuses options that contradict each other

    def open(self, file: Path, plan: Plan, files: Sites) -> ScoreSink:
        return ScoreSink(self._scorer(plan), plan)

    def total(self, plan: Plan, scorers: Mapping[Path, Scorer]) -> Any:
        """Returns the scores of the files together."""
        total = self._scorer(plan)
        for scorer in scorers.values():
            total.update(scorer)
        files = {
            f: each.scores() for f, each in scorers.items() if self.per_file and each.has_scores
        }
        return replace(total.scores(), files=files)

    def _scorer(self, plan: Plan) -> Scorer:
        return plan.task.scorer(plan.config, self.relabelling, self.classes or None)


class ScoreSink(Sink):
    def __init__(self, scorer: Scorer, plan: Plan) -> None:
        self.scorer, self._plan = scorer, plan

    def begin(self, site: Site) -> None:
        if site.label_field not in ("", self._plan.reading.label_fields[0]):
            log_notes(site.name, [f"the truth is taken from its field {site.label_field!r}"])

    def add(self, block: Block) -> None:
        self.scorer.add(block["file_label"], block[self._plan.task.columns[0]])
