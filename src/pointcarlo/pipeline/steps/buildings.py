"""The step that gives class 1 to "buildings" in which nobody could stand, such as a boxy car."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import BUILDING, UNCLASSIFIED
from pointcarlo.pipeline.steps.relabelling import DeliveryStep, relabel

if TYPE_CHECKING:
    from pointcarlo.survey.site import Block, Site

# In metres. A low point stays a building if one of that height lies within the reach, in plan.
_HEADROOM, _REACH = 1.9, 6.0
_CELL = 2.0
_TOP = np.dtype([("point", "f8", 3)])
_PLAN = np.array([1.0, 1.0, 0.0])


@dataclass
class Buildings(DeliveryStep):
    classes = ()

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.table import Table

        self._tops = Table(_TOP)

    def summarize(self, block: Block) -> np.ndarray:
        from pointcarlo.survey.cells import find_cells

        points = block.points.compress(block["label"] == BUILDING, axis=0)
        cells = find_cells(points, _CELL)
        return np.c_[(cells.places + 0.5) * _CELL, -cells.least(-points[:, 2])].view(_TOP)[:, 0]

    def gather(self, summary: np.ndarray) -> None:
        self._tops.add(summary)

    def on_host(self, block: Block) -> None:
        from pointcarlo.terrain.nearby import is_within

        is_low = (block["label"] == BUILDING) & (block["height"] < _HEADROOM)
        if UNCLASSIFIED not in self._plan.codes or not is_low.any():
            return
        points = block.points.compress(is_low, axis=0)
        tops = self._tops.around(points, margin=_REACH)["point"]
        # The surface is sampled only near these points, since each new tile of it is costly.
        tops = tops[is_within(tops * _PLAN, points * _PLAN, _REACH)]
        tops = tops[tops[:, 2] - self._plan.ground.at(tops) >= _HEADROOM]
        is_low[is_low] = ~is_within(points * _PLAN, tops * _PLAN, _REACH)
        relabel(block, is_low, UNCLASSIFIED)
