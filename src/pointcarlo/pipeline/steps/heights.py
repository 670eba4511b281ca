"""The step that hands on each point's height above the ground."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pointcarlo.classes import GROUND
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.survey.scene import WITHHELD
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan


def _field_or_switch(value: Any) -> str | bool:
    if isinstance(value, bool) or (isinstance(value, str) and value):
        return value
    raise kinds.InvalidOptionError("the name of the field that receives the heights")


def check_has_ground(plan: Plan, name: str) -> None:
    if plan.model.classes.get(GROUND) != "ground" and GROUND not in plan.locked:
        raise ValueError(
            f"{name} needs the ground, but the model has no class 2 named ground; give --lock 2 "
            "to take the ground from the files"
        )


@dataclass
class Heights(Step):
    """The terrain step measures the heights. This one asks for them to be written."""

    scope, needs = SCENE_CLASSES, ("height",)

    height: str | bool | None = option(
        kinds.Kind("NAME", str, _field_or_switch),
        "Also write each point's height above the ground, in metres, to this field.",
    )

    def is_asked_for(self, plan: Plan) -> bool:
        return bool(self.height)

    def configure(self, plan: Plan) -> None:
        check_has_ground(plan, "height")
        plan.extra_fields["height"] = self.height if isinstance(self.height, str) else None
        # Withheld points get a height too.
        plan.reading = replace(plan.reading, keeps_withheld=True)
        plan.tiling = plan.tiling._replace(hidden=(*plan.tiling.hidden, WITHHELD))
