"""The step that tells high noise from low, and both from plants."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import HIGH_NOISE, LOW_NOISE, UNCLASSIFIED, VEGETATION
from pointcarlo.pipeline.steps.relabelling import DeliveryStep, relabel

if TYPE_CHECKING:
    from pointcarlo.survey.site import Block, Site

# In metres. No tree is as tall as this.
_TALLEST_TREE = 120.0
_CELL = 4.0
_TOP = np.dtype([("point", "f8", 3)])


@dataclass
class Noise(DeliveryStep):
    """What lies between the ground and the canopy is no noise, and a cloud is no canopy."""

    classes = (HIGH_NOISE,)

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.table import Table

        self._tops = Table(_TOP)

    def summarize(self, block: Block) -> np.ndarray:
        from pointcarlo.survey.cells import find_cells

        plants = block.points.compress(block["label"] == VEGETATION, axis=0)
        return plants[find_cells(plants, _CELL).lowest(-plants[:, 2])].view(_TOP)[:, 0]

    def gather(self, summary: np.ndarray) -> None:
        self._tops.add(summary)

    def on_host(self, block: Block) -> None:
        labels, heights, codes = block["label"], block["height"], self._plan.codes
        is_noise = labels == LOW_NOISE
        if VEGETATION in codes and len(rows := np.flatnonzero(is_noise & (heights > 0))):
            is_plant = np.zeros(block.own, bool)
            is_plant[rows] = self._is_under_canopy(block.points[rows], heights[rows])
            relabel(block, is_plant, VEGETATION)
        is_cloud = (heights > _TALLEST_TREE) & ((labels == VEGETATION) | (labels == UNCLASSIFIED))
        if LOW_NOISE in codes:
            relabel(block, is_cloud, LOW_NOISE)
        if HIGH_NOISE in codes:  # the network has one class for both, so its confidence stays
            labels[(labels == LOW_NOISE) & (heights > 0) & ~block["is_kept"]] = HIGH_NOISE

    def _is_under_canopy(self, points: np.ndarray, heights: np.ndarray) -> np.ndarray:
        from pointcarlo.survey.cells import find_cells

        tops = self._tops.around(points)["point"]
        cells = find_cells(np.concatenate([tops, points]), _CELL)
        highest = -cells.least(np.r_[-tops[:, 2], np.full(len(points), np.inf)])
        cover = highest[cells.of_point[len(tops) :]] - points[:, 2]
        return (cover > 0) & (cover + heights < _TALLEST_TREE)
