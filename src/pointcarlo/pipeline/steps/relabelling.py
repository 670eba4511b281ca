"""What the steps share that change the network's labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pointcarlo.classes import GROUND, WATER
from pointcarlo.pipeline.steps.base import WholeFileStep
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    import torch

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block


def relabel(block: Block, chosen: np.ndarray, labels: int | np.ndarray) -> None:
    """Gives the chosen points these labels, unless their file decides.

    A point that changes gets the probability that the network left for all other classes, which
    is at least that of its new one, and always less than a half.
    """
    rows = np.flatnonzero(chosen)
    new = np.broadcast_to(labels, block.own)[rows]
    differs = (block["label"][rows] != new) & ~block["is_kept"][rows]
    changes = rows[differs]
    block["label"][changes] = new[differs]
    if "confidence" in block.columns:
        before = block["confidence"][changes]
        block["confidence"][changes] = np.minimum(np.minimum(before, 1 - before), 0.49)


@dataclass
class DeliveryStep(WholeFileStep):
    """Finds further standard classes by their geometry, once the ground is known.

    It serves a shipped model. A user's own model gives only the classes that it has learnt.
    """

    scope = SCENE_CLASSES
    needs: ClassVar[tuple[str, ...]] = ("label", "is_kept", "height", "ground_odds")
    classes: ClassVar[tuple[int, ...]]

    def is_asked_for(self, plan: Plan) -> bool:
        return plan.config.scenes.airborne and plan.config.scenes.checked_ground

    def configure(self, plan: Plan) -> None:
        plan.codes += [code for code in self.classes if code not in (*plan.codes, *plan.locked)]

    def start(self, plan: Plan, device: torch.device) -> None:
        self._plan = plan

    def _seen(self, block: Block) -> np.ndarray:
        """Returns the labels, with 0 for the points that are hidden from the network."""
        is_hidden = block["is_hidden"]
        return np.where(is_hidden, 0, block["label"]) if is_hidden.any() else block["label"]

    def _is_ground(self, block: Block) -> np.ndarray:
        """Returns the ground and water of the first pass, also where those classes are locked."""
        is_ground = (block["label"] == GROUND) | (block["label"] == WATER)
        if self._plan.locked and "ground_odds" in block.columns:
            is_ground |= (block["ground_odds"] > 0) & ~block["is_kept"]
        return is_ground
