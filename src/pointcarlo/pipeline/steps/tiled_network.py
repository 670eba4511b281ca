"""Running a network over a block of a survey, tile by tile."""

import math

import torch
from torch import Tensor

from pointcarlo.model_file import Model
from pointcarlo.models import UNet
from pointcarlo.models.batch import check_outputs
from pointcarlo.models.embeddings import WithEmbeddings
from pointcarlo.models.folded import fold_norms
from pointcarlo.models.registry import is_built_in
from pointcarlo.models.unet import Context
from pointcarlo.structures import Clouds
from pointcarlo.survey.site import Block
from pointcarlo.survey.tiles import check_tile_points, cut_into_tiles

_TILE_POINTS = {"cpu": 1_250_000, "cuda": 2_000_000}
# On a GPU with this much memory, the U-Net gets tiles of twice as many points.
_LARGE_GPU_BYTES = 30 << 30
# On the CPU, the features of this many points stay in the cache and in memory that is reused.
_PART_POINTS = {"cpu": 131_072, "cuda": 1_000_000}
# In spacings: about as wide as a training crop.
_LOCAL_TILE = 80
# A deep network's tiles take this many margins, where their block holds that much. Small tiles,
# which are all edge, need it to agree with large ones.
_DEEP_MARGIN = 1.5
# What the U-Net takes for each point of a tile and each channel of its first level.
_BYTES_PER_CHANNEL = 12


class TiledNetwork:
    """A copy of a model's network on a device. Embeddings follow its outputs, if asked for.

    A network that sees only the offsets between points gets the survey's own coordinates:
    sampling goes by their values, so overlapping tiles then choose the same points. Any other
    network gets tiles like its training crops, in float32 round their centre.

    Attributes:
        voxel: The side of the voxels that its context branch samples, if it has one.
        tile_points: The most points in a tile with its margin.
        tile_bytes: The memory that such a tile takes, if threads can share the network on the CPU.
    """

    def __init__(
        self, model: Model, device: torch.device, tile_size: float | None, embeddings: bool
    ) -> None:
        self._config, setup = model._config, model._config.scenes
        network = model._copy_for(device)
        self._is_local = not getattr(network, "offsets_only", is_built_in(type(network)))
        self._unet = network if type(network) is UNet else None
        self._network = WithEmbeddings(network) if embeddings else network
        self.voxel, self.tile_points = None, _TILE_POINTS[device.type]
        if self._unet:
            fold_norms(self._unet)
            self.voxel = self._unet._voxel
            if device.type == "cuda":
                memory = torch.cuda.get_device_properties(device).total_memory
                self.tile_points *= 2 if memory >= _LARGE_GPU_BYTES else 1
        self.tile_bytes = None
        if self._unet and device.type == "cpu" and _is_stateless(network) and not embeddings:
            width = max(self._config.arguments.get("width", 0), 32)
            self.tile_bytes = self.tile_points * width * _BYTES_PER_CHANNEL
        self._margin = setup.margin * (_DEEP_MARGIN if self.voxel else 1)
        self._max_side = tile_size or (_LOCAL_TILE * setup.spacing if self._is_local else math.inf)

    def run(self, block: Block) -> Tensor:
        """Returns the float32 outputs for the block's own points."""
        points, own = block.points, block.own
        if not own:
            return block["fields"].new_empty(0, self._config.num_outputs)
        features = self._config.inputs.features(points, block["fields"])
        context = self._unet._context_of(Clouds(points)) if self._unet and self.voxel else None
        outputs = None
        for rows, is_inner in cut_into_tiles(
            points,
            margin=self._margin,
            max_side=self._max_side,
            max_points=self.tile_points,
            wanted=own,
        ):
            check_tile_points(len(rows))
            tile, inner = points.index_select(0, rows), is_inner.nonzero()[:, 0]
            found = self.run_tile(tile, features.index_select(0, rows), inner, context).float()
            check_outputs(found)
            if outputs is None:
                # Stored by columns, the scores let the steps reduce many points at a time.
                outputs = found.new_empty(found.shape[1], own).T
            outputs[rows[inner]] = found
            block.report(len(inner))
        assert outputs is not None
        return outputs

    def run_tile(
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


def _is_stateless(network: torch.nn.Module) -> bool:
    """Returns whether threads can share the network. A user's layers and hooks may keep state."""
    return not any(
        not layer.__module__.startswith(("pointcarlo.", "torch.nn."))
        or layer._forward_hooks
        or layer._forward_pre_hooks
        for layer in network.modules()
    )
