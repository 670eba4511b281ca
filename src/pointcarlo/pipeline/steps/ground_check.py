"""The step that checks the network's ground against the surface that it forms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pointcarlo.classes import GROUND
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block


@dataclass
class GroundCheck(Step):
    scope = SCENE_CLASSES

    def is_asked_for(self, plan: Plan) -> bool:
        return plan.config.scenes.checked_ground

    def configure(self, plan: Plan) -> None:
        from pointcarlo.pipeline.steps.ground_planes import REACH

        self._ground, self._spacing = plan.config.codes.index(GROUND), plan.tiling.spacing
        plan.scored_margin = max(plan.scored_margin, REACH * self._spacing)

    def on_device(self, block: Block) -> None:
        from pointcarlo.pipeline.steps.ground_planes import check_ground

        check_ground(block.points, block["outputs"], self._ground, self._spacing)
