"""The step that gives class 1 to cars, fences and poles, and takes it from plants."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import UNCLASSIFIED, VEGETATION
from pointcarlo.pipeline.steps.relabelling import DeliveryStep, relabel

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site

_BOTH = UNCLASSIFIED, VEGETATION


@dataclass
class Clutter(DeliveryStep):
    classes = ()
    needs = (*DeliveryStep.needs, "clutter_odds")

    def is_asked_for(self, plan: Plan) -> bool:
        return {*_BOTH} <= {*plan.config.codes} and super().is_asked_for(plan)

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.clutter import SUSPECT
        from pointcarlo.terrain.table import Table

        self._suspects = Table(SUSPECT)

    def on_device(self, block: Block) -> None:
        scores = block["outputs"].T
        other, plant = (scores[self._plan.config.codes.index(code)] for code in _BOTH)
        is_neither = other.maximum(plant) < scores.amax(dim=0)
        block["clutter_odds"] = (other - plant).masked_fill_(is_neither, -np.inf).half()

    def summarize(self, block: Block) -> np.ndarray:
        from pointcarlo.terrain.clutter import suspects

        rows, odds = self._doubtful(block)
        return suspects(block.points.take(rows, axis=0), odds)

    def gather(self, summary: np.ndarray) -> None:
        self._suspects.add(summary)

    def solve(self) -> None:
        from pointcarlo.terrain.clutter import find_clutter

        self._balls, self._means = find_clutter(self._suspects, self._plan.ground)
        del self._suspects

    def on_host(self, block: Block) -> None:
        from pointcarlo.terrain.balls import labels_in_balls
        from pointcarlo.terrain.clutter import HIGHEST, LOWEST, is_clutter

        if not {*_BOTH} <= {*self._plan.codes}:  # one of them is locked
            return
        rows, odds = self._doubtful(block)
        points, heights = block.points.take(rows, axis=0), block["height"][rows]
        is_other = block["label"][rows] == UNCLASSIFIED
        is_low = (heights > LOWEST) & (heights < HIGHEST)
        is_other[is_low] = is_clutter(self._means, points.compress(is_low, axis=0), odds[is_low])
        is_other |= labels_in_balls(self._balls, points) > 0
        labels = block["label"].copy()
        labels[rows] = np.where(is_other, UNCLASSIFIED, VEGETATION)
        relabel(block, labels != block["label"], labels)

    def _doubtful(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that have one of the two classes and may be clutter, and their odds."""
        from pointcarlo.terrain.clutter import LEAST_ODDS

        labels = self._seen(block)
        rows = np.flatnonzero((labels == UNCLASSIFIED) | (labels == VEGETATION))
        odds = block["clutter_odds"][rows].astype(np.float32)
        return rows.compress(is_doubtful := odds > LEAST_ODDS), odds.compress(is_doubtful)
