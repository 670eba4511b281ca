"""The step that tells water from the rest of the ground."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import GROUND, UNCLASSIFIED, WATER
from pointcarlo.pipeline.steps.relabelling import DeliveryStep, relabel
from pointcarlo.pipeline.steps.surroundings import FarView

if TYPE_CHECKING:
    import torch

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site


@dataclass
class Water(DeliveryStep):
    classes = (WATER,)

    def start(self, plan: Plan, device: torch.device) -> None:
        from pointcarlo.terrain import water

        super().start(plan, device)
        self._far = FarView(water.unlabelled, plan.tiling.hidden)

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.table import Table
        from pointcarlo.terrain.water import SUMS

        self._site, self._sums = site, Table(SUMS)

    def summarize(self, block: Block) -> np.ndarray:
        from pointcarlo.terrain.water import summarize

        is_ground = self._is_ground(block) & (block["label"] != WATER)
        return summarize(block.points, np.where(is_ground, GROUND, self._seen(block)))

    def gather(self, summary: np.ndarray) -> None:
        self._sums.add(summary)

    def solve(self) -> None:
        from pointcarlo.terrain.water import find_water

        self._far.add_to(self._sums, self._site)
        self._bands = find_water(self._sums)
        del self._site, self._sums

    def on_host(self, block: Block) -> None:
        from pointcarlo.terrain.water import in_water

        if WATER not in self._plan.codes:
            return
        labels = block["label"]
        is_called = labels == WATER
        is_water = in_water(self._bands, block.points, is_called)
        # A network takes any smooth, level ground for water.
        instead = [code for code in (GROUND, UNCLASSIFIED) if code in self._plan.codes]
        relabel(
            block,
            is_called & ~is_water,
            instead[0] if instead else block.columns.get("runner_up", WATER),
        )
        if is_water.any():
            is_low = (labels == GROUND) | (np.abs(block["height"]) < 0.1)
            relabel(block, is_water & is_low, WATER)
