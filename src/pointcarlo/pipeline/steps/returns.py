"""The step that hides return numbers from the network where they make no sense."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.pipeline.steps.base import Step
from pointcarlo.progress import log
from pointcarlo.survey.reader import RETURNS
from pointcarlo.tasks import SCENES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site

_FEWEST_POINTS, _POINTS_EXAMINED = 100, 20_000


@dataclass
class ReturnCheck(Step):
    """Only a shipped model gets this step, since it has learnt to do without return numbers."""

    scope = SCENES

    def is_asked_for(self, plan: Plan) -> bool:
        return plan.config.scenes.airborne and RETURNS.keys() <= plan.reading.fields.keys()

    def configure(self, plan: Plan) -> None:
        self._columns = [list(plan.reading.fields).index(name) for name in RETURNS]
        self._hides = False

    def begin(self, site: Site) -> None:
        self._hides = False
        if len(site.own) >= _FEWEST_POINTS:
            sample = site.own.every(len(site.own) // _POINTS_EXAMINED + 1)
            self._hides = not make_sense(*sample.values[:, self._columns].T)
        if self._hides:
            log.info("%s: its return numbers contradict each other, and are not used", site.name)

    def on_device(self, block: Block) -> None:
        if self._hides:
            block["fields"][:, self._columns] = 0


def make_sense(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """No echo comes after its pulse's last, and there are about as many first ones as last."""
    is_one_of_several = counts > 1
    first, last = (np.mean(is_one_of_several & (numbers == n)) for n in (1, counts))
    is_balanced = max(first, last) < 3 * min(first, last) + 0.2
    has_ends = np.mean(is_one_of_several) < 5 * (first + last) + 0.2
    return bool(np.mean(numbers > counts) < 0.05 and is_balanced and has_ends)
