"""The step that builds the ground surface, and makes the labels agree with it."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import (
    BRIDGE,
    BUILDING,
    GROUND,
    HIGH_NOISE,
    LOW_NOISE,
    UNCLASSIFIED,
    VEGETATION,
    WATER,
)
from pointcarlo.pipeline.steps.base import WholeFileStep
from pointcarlo.pipeline.steps.relabelling import relabel
from pointcarlo.pipeline.steps.surroundings import FAR, FarView, cells_near
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    import torch

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site
    from pointcarlo.survey.store import StoredScene

# What the standard classes are to the terrain. Water, key points and roads are part of it.
_KINDS = {code: code for code in (UNCLASSIFIED, VEGETATION, BUILDING, LOW_NOISE, BRIDGE)}
_KINDS |= {4: VEGETATION, HIGH_NOISE: LOW_NOISE, WATER: GROUND, 8: GROUND, 11: GROUND}


@dataclass
class Terrain(WholeFileStep):
    """Gives "height". Unless the model's ground is checked, it changes no label.

    It leaves the surface in `plan.ground` for the steps after it.
    """

    scope, gives = SCENE_CLASSES, ("height",)
    needs = ("label", "is_kept", "ground_odds", "runner_up")

    def is_asked_for(self, plan: Plan) -> bool:
        return plan.config.scenes.checked_ground

    def configure(self, plan: Plan) -> None:
        self._checks = plan.config.scenes.checked_ground
        plan.reach = max(plan.reach, FAR)

    def start(self, plan: Plan, device: torch.device) -> None:
        from pointcarlo.terrain import candidates, roofs

        import_module("pointcarlo.terrain.ground")  # so that its kernels can be preloaded
        self._plan, config = plan, plan.config
        self._cell = 1.0 if self._checks else min(1.0, 2 * plan.tiling.spacing)
        self._far = FarView(roofs.unlabelled, plan.tiling.hidden)
        self._kinds = np.full(257, candidates.FOREIGN, np.uint8)
        for code, kind in _KINDS.items():
            if code not in config.codes or config.has_standard_codes:
                self._kinds[code] = kind
        self._kinds[GROUND] = GROUND
        self._is_ground = [kind == GROUND for kind in self._kinds_of(np.array(config.codes))]
        self._noise = [code for code in (LOW_NOISE, UNCLASSIFIED) if code in plan.codes][:1]

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.candidates import CANDIDATE
        from pointcarlo.terrain.table import Table

        self._site, self._candidates = site, Table(CANDIDATE)
        self._cells_with_ground = [np.empty((0, 2), np.int64)]

    def on_device(self, block: Block) -> None:
        import torch

        if not self._checks:
            return
        outputs, codes = block["outputs"], self._plan.config.codes
        ground = [output for output, is_ground in enumerate(self._is_ground) if is_ground]
        rest = [o for o, code in enumerate(codes) if o not in ground and code in self._plan.codes]
        if rest:
            scores = outputs.T
            highest, best = scores[rest].max(dim=0)
            others = torch.tensor([codes[output] for output in rest], dtype=torch.int32)
            block["runner_up"] = others.to(outputs.device).take(best)
            block["ground_odds"] = (scores[ground].logsumexp(dim=0) - highest).half()

    def summarize(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        from pointcarlo.kernels.caching import preload
        from pointcarlo.survey.cells import find_cells
        from pointcarlo.terrain.candidates import FOREIGN, summarize

        # While the network runs, this holds up nothing. In `solve`, every core would wait for it.
        preload("pointcarlo.terrain")
        kinds = self._kinds_of(block["label"])
        kinds[block["is_kept"] & (kinds == FOREIGN)] = 0
        kinds[block["is_hidden"]] = 0
        odds = np.where(kinds == GROUND, np.float32(np.inf), np.float32(-np.inf))
        if "ground_odds" in block.columns and GROUND not in self._plan.locked:
            np.copyto(odds, block["ground_odds"], where=~block["is_kept"])
        found = summarize(block.points, kinds, odds, self._cell)
        ground = found["point"][found["kind"] == GROUND]
        return found, find_cells(ground, self._plan.tiling.cell).places

    def gather(self, summary: tuple[np.ndarray, np.ndarray]) -> None:
        candidates, cells = summary
        self._candidates.add(candidates)
        self._cells_with_ground.append(cells)

    def wanted_from(self, other: StoredScene) -> np.ndarray:
        """Asks for as many cells as it takes to span a gap in the file's ground."""
        own, most = self._site.own.cell_counts()[0], FAR / 2 / self._plan.tiling.cell
        # A cell asks for twice its distance from the nearest ground. That is found by doubling.
        rings, is_far, gap = np.ones(len(own)), np.ones(len(own), bool), 0
        while is_far.any() and 1 + 2 * gap < most:
            is_far[is_far] = ~cells_near(np.concatenate(self._cells_with_ground), own[is_far], gap)
            gap = 2 * gap or 1
            rings[is_far] = 1 + 2 * gap
        return cells_near(own, other.cell_counts()[0], np.minimum(rings, most))

    def solve(self) -> None:
        from pointcarlo.terrain.ground import find_ground
        from pointcarlo.terrain.table import Table

        far = Table(self._candidates.dtype)
        if self._checks:
            self._far.add_to(far, self._site)
        self._plan.ground = find_ground(self._candidates, self._cell, far)
        del self._site, self._candidates  # the file's store may now be freed

    def on_host(self, block: Block) -> None:
        from pointcarlo.terrain.band import judge

        kinds = self._kinds_of(block["label"])
        odds = block.columns.get("ground_odds", np.zeros(len(kinds), np.float32))
        is_ground, is_under, block["height"] = judge(self._plan.ground, block.points, kinds, odds)
        if "ground_odds" not in block.columns:
            return
        was_ground = kinds == GROUND
        if GROUND in self._plan.codes:
            relabel(block, is_ground & ~was_ground, GROUND)
        elif UNCLASSIFIED in self._plan.codes:
            relabel(block, is_ground & ~was_ground, UNCLASSIFIED)
        relabel(block, was_ground & ~is_ground, block["runner_up"])
        for code in self._noise:
            relabel(block, was_ground & is_under, code)

    def _kinds_of(self, labels: np.ndarray) -> np.ndarray:
        return self._kinds.take(labels, mode="clip")
