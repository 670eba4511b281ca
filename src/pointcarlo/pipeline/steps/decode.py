"""The step that turns a network's outputs into labels or values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pointcarlo.classes import UNCLASSIFIED, WATER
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
        kinds.NAME,
        "Also write the probability of each point's label to this field.",
        scope=SCENE_CLASSES,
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
        if codes := unclassified_if_locked(plan):
            outputs = block["outputs"]
            is_listed = outputs.new_tensor([code in codes for code in plan.config.codes]).bool()
            block["label"][is_listed[outputs.argmax(dim=1)]] = UNCLASSIFIED


def unclassified_if_locked(plan: Plan) -> set[int]:
    """Returns the locked classes whose further points become class 1, and not their second best.

    Many producers mark only a sample of the ground, and the rest of a road is no plant. Water is
    the exception: it is ground if it is not water.
    """
    if not plan.locked or UNCLASSIFIED in plan.locked or not plan.config.has_standard_codes:
        return set()
    return {*plan.locked} & {*plan.config.codes} - {WATER}
