"""The step that splits vegetation into low, medium and high."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.pipeline.steps.heights import check_has_ground
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block

_CLASSES = (3, 4, 5)


def _limits(value: Any) -> list[float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
        if 0 <= low <= high < math.inf:
            return [low, high]
    raise kinds.InvalidOptionError("two rising heights in metres, as in 0.5,2")


@dataclass
class Vegetation(Step):
    scope, needs = SCENE_CLASSES, ("label", "height", "is_kept")

    vegetation: list[float] | None = option(
        kinds.Kind("LOW,HIGH", str, _limits),
        "Split vegetation into low (3), medium (4) and high (5) at these two heights in metres, "
        "as in 0.5,2.",
    )

    def is_asked_for(self, plan: Plan) -> bool:
        return self.vegetation is not None

    def configure(self, plan: Plan) -> None:
        check_has_ground(plan, "vegetation")
        if not any("vegetation" in plan.model.classes.get(code, "") for code in _CLASSES):
            raise ValueError(
                "vegetation cannot be split: the model has no class 3, 4 or 5 that is named "
                "vegetation"
            )
        if set(plan.locked).intersection(_CLASSES):
            raise ValueError(
                "vegetation gives the classes 3, 4 and 5, so none of them can be locked"
            )
        plan.codes += _CLASSES

    def on_host(self, block: Block) -> None:
        labels, heights = block["label"], block["height"]
        splits = np.isin(labels, _CLASSES) & ~np.isnan(heights) & ~block["is_kept"]
        labels[splits] = np.take(_CLASSES, np.digitize(heights[splits], self.vegetation or ()))
