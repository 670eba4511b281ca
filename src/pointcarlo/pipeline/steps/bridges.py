"""The step that checks bridges.

Parts of a deck that the network called a building become a bridge. Points that it called a bridge
become ground or class 1 if no deck is near them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import BRIDGE, BUILDING, GROUND, UNCLASSIFIED
from pointcarlo.pipeline.steps.relabelling import DeliveryStep, relabel

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site

# A building may be a deck if the network's log-odds of a bridge against it are above this.
_LEAST_ODDS = -3.0
# In metres.
_ON_THE_GROUND = 0.3


@dataclass
class Bridges(DeliveryStep):
    classes = ()
    needs = (*DeliveryStep.needs, "may_be_deck")

    def is_asked_for(self, plan: Plan) -> bool:
        has_both = BRIDGE in plan.config.codes and BUILDING in plan.config.codes
        return has_both and super().is_asked_for(plan)

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.decks import PART
        from pointcarlo.terrain.table import Table

        self._parts = Table(PART)

    def on_device(self, block: Block) -> None:
        outputs, codes = block["outputs"], self._plan.config.codes
        odds = outputs[:, codes.index(BRIDGE)] - outputs[:, codes.index(BUILDING)]
        block["may_be_deck"] = odds > _LEAST_ODDS

    def summarize(self, block: Block) -> np.ndarray:
        from pointcarlo.terrain.decks import summarize

        is_called = block["label"] == BRIDGE
        rows = np.flatnonzero(is_called | _is_doubtful(block))
        return summarize(block.points[rows], is_called[rows])

    def gather(self, summary: np.ndarray) -> None:
        self._parts.add(summary)

    def solve(self) -> None:
        from pointcarlo.terrain.decks import find_decks

        self._decks = find_decks(self._parts)
        del self._parts

    def on_host(self, block: Block) -> None:
        from pointcarlo.terrain.decks import far_from_decks, on_decks

        if (is_stray := block["label"] == BRIDGE).any():
            is_stray[is_stray] = far_from_decks(self._decks, block.points[is_stray])
            if GROUND in self._plan.codes:
                relabel(block, is_stray & (np.abs(block["height"]) < _ON_THE_GROUND), GROUND)
            if UNCLASSIFIED in self._plan.codes:
                relabel(block, is_stray & (block["label"] == BRIDGE), UNCLASSIFIED)
        may_give = BRIDGE in self._plan.codes and len(self._decks)
        if may_give and (is_deck := _is_doubtful(block)).any():
            is_deck[is_deck] = on_decks(self._decks, block.points[is_deck])
            relabel(block, is_deck, BRIDGE)


def _is_doubtful(block: Block) -> np.ndarray:
    return (block["label"] == BUILDING) & block["may_be_deck"]
