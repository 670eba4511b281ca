"""The step that leaves some of a file's own classes as they are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import LABEL_FIELDS
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.progress import log
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site

# Noise and, from 64 upwards, a producer's own artefacts are hidden from the network.
_NOISE, _FIRST_ARTEFACT = (7, 18), 64


@dataclass
class Keep(Step):
    """Gives "is_kept", which later steps must respect. Kept points have a confidence of 0."""

    scope, needs, gives = SCENE_CLASSES, ("label",), ("is_kept",)

    keep: list[int] | None = option(
        kinds.CODES,
        "Points that have these classes keep them, as in 7,9,64-67. The network does not see "
        "kept noise and artefacts (7, 18, and 64 upwards).",
    )
    lock: list[int] | None = option(
        kinds.CODES,
        "Points that have these classes keep them, and no other point is given one of them.",
    )

    def is_asked_for(self, plan: Plan) -> bool:
        return bool(self.keep or self.lock)

    def configure(self, plan: Plan) -> None:
        plan.locked = tuple(self.lock or ())
        plan.codes = [code for code in plan.codes if code not in plan.locked]
        if not plan.codes:
            raise ValueError("lock names every class of the model, which leaves it none to give")
        plan.kept = self._kept = sorted({*(self.keep or ()), *plan.locked})
        if self._kept:
            purpose = "for the classes to keep"
            plan.reading = replace(plan.reading, label_fields=LABEL_FIELDS, label_purpose=purpose)
        hidden = (code for code in self._kept if code in _NOISE or code >= _FIRST_ARTEFACT)
        plan.tiling = plan.tiling._replace(hidden=(*plan.tiling.hidden, *hidden))

    def begin(self, site: Site) -> None:
        if len(site.own) and (absent := sorted({*(self.lock or ())} - site.own.labels().keys())):
            log.warning(
                "%s: no point has the locked class %d, so none gets it", site.name, absent[0]
            )

    def on_host(self, block: Block) -> None:
        block["is_kept"] = is_kept = np.isin(block["file_label"], self._kept)
        np.copyto(block["label"], block["file_label"], where=is_kept)
        if "confidence" in block.columns:
            block["confidence"][is_kept] = 0
