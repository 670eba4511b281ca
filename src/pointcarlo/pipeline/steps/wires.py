"""The step that finds wires, and the towers that carry them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pointcarlo.classes import BRIDGE, LOW_NOISE, TOWER, UNCLASSIFIED, VEGETATION, WIRE
from pointcarlo.pipeline.steps.relabelling import DeliveryStep, relabel
from pointcarlo.pipeline.steps.surroundings import cells_near

if TYPE_CHECKING:
    from pointcarlo.survey.site import Block, Site
    from pointcarlo.survey.store import StoredScene

# What a network takes a wire for, and how far each class speaks for one.
_WEIGHTS = {WIRE: 1.0, UNCLASSIFIED: 1.0, LOW_NOISE: 1.0, TOWER: 0.5, BRIDGE: 0.3}
_LEAST_CHANCE, _SURE_CHANCE = 0.02, 0.75
# In metres. A high line is followed this far into an adjacent file, to see its next tower.
_HIGH_LINE, _FOLLOWED = 12.0, 60.0
_LOWEST = 2.0


@dataclass
class Wires(DeliveryStep):
    classes = (WIRE, TOWER)
    needs = (*DeliveryStep.needs, "wire_chance")

    def begin(self, site: Site) -> None:
        from pointcarlo.terrain.table import Table
        from pointcarlo.terrain.voxels import COLUMN
        from pointcarlo.terrain.wires import SUSPECT

        self._suspects, self._columns = Table(SUSPECT), Table(COLUMN)
        self._cells_with_lines = [np.empty((0, 2), np.int64)]

    def on_device(self, block: Block) -> None:
        outputs = block["outputs"]
        weights = outputs.new_tensor([_WEIGHTS.get(code, 0) for code in self._plan.config.codes])
        block["wire_chance"] = (outputs.T.softmax(dim=0) * weights[:, None]).sum(dim=0).half()

    def summarize(self, block: Block) -> tuple[np.ndarray, ...]:
        from pointcarlo.survey.cells import find_cells
        from pointcarlo.terrain.voxels import occupied_columns
        from pointcarlo.terrain.wires import suspects

        is_object = ~self._is_ground(block) & (self._seen(block) > 0)
        objects = block.points.compress(is_object, axis=0)
        chances = block["wire_chance"].compress(is_object).astype(np.float32)
        is_suspect = chances > _LEAST_CHANCE
        labels = block["label"].compress(is_object)
        found = suspects(objects[is_suspect], chances[is_suspect], labels[is_suspect])

        likely, some = found["point"][found["chance"] > 0.5], block.points[::16]
        cells = find_cells(np.concatenate([likely, some]), self._plan.tiling.cell)
        z = np.r_[likely[:, 2], some[:, 2]]
        is_high = z > z[cells.lowest(z)][cells.of_point] + _HIGH_LINE
        is_high[len(likely) :] = False
        return occupied_columns(objects), found, cells.places[cells.sums(is_high) >= 10]

    def gather(self, summary: tuple[np.ndarray, ...]) -> None:
        columns, suspects, cells = summary
        self._columns.add(columns)
        self._suspects.add(suspects)
        self._cells_with_lines.append(cells)

    def wanted_from(self, other: StoredScene) -> np.ndarray:
        cells = np.concatenate(self._cells_with_lines)
        return cells_near(cells, other.cell_counts()[0], _FOLLOWED / self._plan.tiling.cell)

    def solve(self) -> None:
        from pointcarlo.terrain.wires import find_wires

        self._balls = find_wires(self._suspects, self._columns, self._plan.ground)
        del self._suspects, self._columns

    def on_host(self, block: Block) -> None:
        from pointcarlo.terrain.balls import labels_in_balls
        from pointcarlo.terrain.wires import beside_spans

        self._drop_strays(block)
        if not len(self._balls):
            return
        found, rows = np.zeros(block.own, np.uint8), np.flatnonzero(block["height"] > _LOWEST)
        found[rows] = labels_in_balls(self._balls, block.points[rows])
        rows = rows[(block["label"][rows] == LOW_NOISE) & (found[rows] == 0)]
        rows = rows[block["height"][rows] > _HIGH_LINE]
        found[rows[beside_spans(self._balls, block.points[rows])]] = WIRE
        for code in self.classes:
            allowed = [each for each in (code, UNCLASSIFIED) if each in self._plan.codes]
            for label in allowed[:1]:
                relabel(block, found == code, label)

    def _drop_strays(self, block: Block) -> None:
        from pointcarlo.terrain.wires import far_from_lines, far_from_towers

        # A twig that sticks out of a crown looks like a piece of wire.
        is_twig = (block["label"] == WIRE) & (block["wire_chance"] < _SURE_CHANCE)
        if VEGETATION in self._plan.codes and is_twig.any():
            is_twig[is_twig] = far_from_lines(self._balls, block.points[is_twig])
            relabel(block, is_twig, VEGETATION)
        if UNCLASSIFIED in self._plan.codes and (is_stray := block["label"] == TOWER).any():
            is_stray[is_stray] = far_from_towers(self._balls, block.points[is_stray])
            relabel(block, is_stray, UNCLASSIFIED)
