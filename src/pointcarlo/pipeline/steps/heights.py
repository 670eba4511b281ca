"""The step that measures each point's height above the ground."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pointcarlo.classes import GROUND
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import WholeFileStep
from pointcarlo.survey.scene import WITHHELD
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    import numpy as np

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site
    from pointcarlo.survey.store import StoredScene


def _field_or_switch(value: Any) -> str | bool:
    if isinstance(value, bool) or (isinstance(value, str) and value):
        return value
    raise kinds.InvalidOptionError("the name of the field that receives the heights")


@dataclass
class Heights(WholeFileStep):
    scope, needs, gives = SCENE_CLASSES, ("label",), ("height",)

    height: str | bool | None = option(
        kinds.Kind("NAME", str, _field_or_switch),
        "A field that receives each point's height above the ground, in metres.",
    )

    def is_asked_for(self, plan: Plan) -> bool:
        return bool(self.height)

    def configure(self, plan: Plan) -> None:
        from pointcarlo.pipeline.steps.triangulation import REACH

        if plan.model.classes.get(GROUND) != "ground" and GROUND not in plan.locked:
            raise ValueError(
                f"{'height' if self.height else 'vegetation'} needs the ground, and the model has "
                "no class 2 of that name; --lock 2 takes the ground from the files"
            )
        self._spacing = plan.tiling.spacing
        plan.reach += REACH + plan.tiling.cell
        if self.height:  # withheld points get one too
            plan.extra_fields["height"] = self.height if isinstance(self.height, str) else None
            plan.reading = replace(plan.reading, keeps_withheld=True)
            plan.tiling = plan.tiling._replace(hidden=(*plan.tiling.hidden, WITHHELD))

    def begin(self, site: Site) -> None:
        from pointcarlo.pipeline.steps.triangulation import Ground

        self._ground = Ground(site.own, self._spacing)

    def gather(self, block: Block) -> None:
        self._ground.add(block.points[block["label"] == GROUND])

    def wanted_from(self, other: StoredScene) -> np.ndarray:
        return self._ground.wanted_from(other)

    def on_host(self, block: Block) -> None:
        block["height"] = self._ground.heights(block.points)
