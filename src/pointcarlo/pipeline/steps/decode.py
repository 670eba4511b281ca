"""The step that turns a network's outputs into labels or values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.tasks import SCENE_CLASSES, SCENES

if TYPE_CHECKING:
    import torch

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block


@dataclass
class Decode(Step):
    scope, gives = SCENES, ("label", "confidence", "value")

    confidence: str | None = option(
        kinds.NAME, "A field that receives each label's probability.", scope=SCENE_CLASSES
    )

    def configure(self, plan: Plan) -> None:
        if not plan.config.codes and "label" in plan.task.columns:
            raise ValueError("the model has no classes yet; fine-tune it with --start-from")
        if self.confidence is not None:
            plan.extra_fields["confidence"] = self.confidence

    def start(self, plan: Plan, device: torch.device) -> None:
        self._plan = plan

    def on_device(self, block: Block) -> None:
        plan = self._plan
        block.columns |= plan.task.decode(plan.config, block["outputs"], plan.locked)
