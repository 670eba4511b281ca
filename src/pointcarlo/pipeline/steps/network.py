"""The steps that run a model's network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.tasks import CATEGORIES, SCENES, SHAPES

if TYPE_CHECKING:
    import torch

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.pipeline.shapes import ShapeSite
    from pointcarlo.survey.site import Block


@dataclass
class SceneNetwork(Step):
    """Gives the raw "outputs", and cuts the block down to the points that have them."""

    scope, gives = SCENES, ("outputs",)

    tile_size: float | None = option(
        kinds.METRES,
        "The longest side of the tiles that the network takes, in metres. Smaller tiles need "
        "less memory. By default, it follows from the density of the points.",
        changes_output=False,
    )

    def configure(self, plan: Plan) -> None:
        # Below this, nearly all of the work would go into margins.
        least = plan.config.scenes.margin / 4
        if self.tile_size is not None and not self.tile_size >= least:
            raise ValueError(f"the tile size must be at least {least:g} m, not {self.tile_size:g}")
        plan.reach += max(plan.tiling.margin, plan.tiling.context)

    def start(self, plan: Plan, device: torch.device) -> None:
        from pointcarlo.pipeline.steps.tiled_network import TiledNetwork

        self._plan = plan
        self._network = network = TiledNetwork(
            plan.model, device, self.tile_size, "embedding" in plan.extra_fields
        )
        plan.tiling = plan.tiling._replace(voxel=network.voxel, max_points=network.tile_points)
        plan.block_bytes = network.tile_bytes

    def on_device(self, block: Block) -> None:
        count = self._plan.config.num_outputs
        block.points, outputs = block.points[: block.own], self._network.run(block)
        block.columns = {"outputs": outputs[:, :count]}
        if "embedding" in self._plan.extra_fields:
            block["embedding"] = outputs[:, count:]


@dataclass
class ShapeNetwork(Step):
    """Gives a shape's results. A shape is one block, whatever its size."""

    scope = SHAPES

    category: str | None = option(
        kinds.NAME,
        "For a model of parts, the kind of shape. The default is the name of a folder that the "
        "file lies in.",
        scope=CATEGORIES,
    )

    def start(self, plan: Plan, device: torch.device) -> None:
        from pointcarlo.pipeline.shapes import ShapePredictor

        self._predictor = ShapePredictor(plan, device, self.category)

    def begin(self, site: ShapeSite) -> None:
        self._site = site

    def on_device(self, block: Block) -> None:
        self._predictor.predict(self._site, block)
