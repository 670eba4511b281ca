"""A model's network, as it is applied to one tile of a survey."""

import math

import torch
from torch import Tensor

from pointcarlo.classes import GROUND
from pointcarlo.model_file import Model
from pointcarlo.models.embeddings import WithEmbeddings
from pointcarlo.models.folded import fold_norms
from pointcarlo.models.registry import is_built_in
from pointcarlo.models.unet import Context, UNet
from pointcarlo.pipeline import ground
from pointcarlo.pipeline.frames import needs_local_coordinates
from pointcarlo.structures import Clouds

# On the CPU, the features of this many points stay in the cache and in memory that is reused.
_PART_POINTS = {"cpu": 65_536, "cuda": 1_000_000}
# In spacings: about as wide as a training crop.
_LOCAL_TILE = 80
# A deep network's tiles take this many margins, where their block holds that much. Small tiles,
# which are all edge, need it to agree with large ones.
_DEEP_MARGIN = 1.5


class TileNetwork:
    """A copy on a device. Embeddings follow the outputs as further columns, if asked for.

    Attributes:
        voxel: The side of the voxels that its context branch samples, if it has one.
        margin: How much of a tile's surroundings it is given.
        max_side: The widest tile that suits it.
    """

    def __init__(self, model: Model, device: torch.device, embeddings: bool) -> None:
        self._config, setup = model._config, model._config.scenes
        network = model._copy_for(device)
        self._is_local = not is_built_in(type(network)) and needs_local_coordinates(
            network, self._config, device
        )
        self._unet = network if type(network) is UNet else None
        if self._unet:
            fold_norms(self._unet)
        self._network = WithEmbeddings(network) if embeddings else network
        self.is_unet = self._unet is not None
        self.voxel = self._unet._voxel if self._unet else None
        self.margin = setup.margin * (_DEEP_MARGIN if self.voxel else 1)
        self.max_side = _LOCAL_TILE * setup.spacing if self._is_local else math.inf

    def context_of(self, points: Tensor) -> Context | None:
        """What all tiles of a block share."""
        return self._unet._context_of(Clouds(points)) if self._unet and self.voxel else None

    def outputs(
        self, points: Tensor, features: Tensor, inner: Tensor, context: Context | None
    ) -> Tensor:
        """float32, at the tile's `inner` rows, with the ground checked if the model asks for it."""
        setup, codes = self._config.scenes, self._config.codes
        if not setup.checked_ground:
            return self._run(points, features, inner, context).float()
        near = ground.rows_needed(points, inner, setup.spacing)
        outputs = self._run(points, features, near, context).float()
        scores = outputs[:, : len(codes)]
        ground.check_ground(points[near], scores, codes.index(GROUND), setup.spacing)
        return outputs[torch.searchsorted(near, inner)]

    def _run(
        self, points: Tensor, features: Tensor, rows: Tensor, context: Context | None
    ) -> Tensor:
        if self._is_local:
            points = (points - points[rows].mean(dim=0)).float()
        if self._unet is None:
            return self._network(features, Clouds(points))[rows]
        parts = rows.split(_PART_POINTS[points.device.type])
        scores = self._unet._scores_in_parts(features, Clouds(points), parts, context)
        if isinstance(self._network, WithEmbeddings):
            return torch.cat([self._network.of(scores.__next__) for _ in parts])
        return torch.cat([*scores])
