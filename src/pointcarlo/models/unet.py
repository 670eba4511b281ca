"""A BasisConv U-Net on the Poisson-disk hierarchy."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.hierarchy import Hierarchy
from pointcarlo.interop import outside_graphs
from pointcarlo.models.blocks import ConvBlock, PointLinear, check_levels, dense
from pointcarlo.models.folded import FoldedConv, FoldedDense
from pointcarlo.models.local_shape import RISE_CHANNELS, SHAPE_CHANNELS, rises, shapes
from pointcarlo.models.registry import register
from pointcarlo.models.voxels import voxel_sample
from pointcarlo.nn import BasisConv
from pointcarlo.ops.search.api import radius_search
from pointcarlo.structures import Clouds, Neighbors

# Radii, in spacings of the coarser of the two levels. Every point has a coarser point within one
# spacing, so no neighbourhood is empty. Saved models depend on these values.
_INPUT_RADIUS = 2.0
WITHIN_RADIUS = 2.5
_BETWEEN_RADIUS = 1.5
_SHARPEST = 8.0


class Context(NamedTuple):
    """What the context branch has found, on its finest level."""

    features: Tensor
    clouds: Clouds


class _Searches(NamedTuple):
    """For each sampled level. A search waits for the GPU, so all come before any layer."""

    down: list[Neighbors]
    within: list[Neighbors]
    up: dict[int, Neighbors]
    shapes: list[Tensor]


class _Trunk(nn.Module):
    """The way down the levels and back to the first. `up[0]` is the step from there."""

    describe: Any

    def __init__(
        self,
        embed: nn.Module,
        embedded: int,
        last_step: tuple[int, int],
        spacings: Sequence[float],
        width: int,
        weighting: str,
    ) -> None:
        super().__init__()
        self.spacings = tuple(spacings)
        self.widths = [width + width // 2 * level for level in range(len(spacings))]
        steps = list(pairwise(self.widths))

        self.embed = embed
        self.down = nn.ModuleList(
            [ConvBlock(embedded, width, "average"), *(ConvBlock(*s, weighting) for s in steps)]
        )
        self.encode = nn.ModuleList(ConvBlock(each, each, weighting) for each in self.widths)
        self.up: Any = nn.ModuleList(
            [
                _Up(width, *last_step, weighting),
                *(_Up(coarse, fine, fine, weighting) for fine, coarse in steps),
            ]
        )
        self.decode = nn.ModuleList(ConvBlock(fine, fine, weighting) for fine, _ in steps)

    def _search(self, levels: Hierarchy) -> _Searches:
        down, within, up, radii = [], [], {}, []
        for fine, spacing in enumerate(self.spacings[: len(self.down)]):
            between = spacing * (_BETWEEN_RADIUS if fine else _INPUT_RADIUS)
            down.append(levels.neighbors(fine, fine + 1, between))
            within.append(levels.neighbors(fine + 1, fine + 1, spacing * WITHIN_RADIUS))
            radii += [between, spacing * WITHIN_RADIUS]
            if fine:
                up[fine] = levels.neighbors(fine + 1, fine, between)
        if not hasattr(self, "describe"):
            return _Searches(down, within, up, [])
        found = shapes([n for two in zip(down, within, strict=True) for n in two], radii)
        both = zip(found[::2], found[1::2], strict=True)
        return _Searches(down, within, up, [torch.cat(two, dim=1) for two in both])

    def _run(
        self, features: Tensor, searches: _Searches, join: Any = None
    ) -> tuple[Tensor, Tensor]:
        """What `up[0]` takes: features on level 1, and the embedded input.

        `join` changes the features on the last level but one, on the way down. The searches are
        used up, so that each is freed after its last layer.
        """
        down, within, up, shaped = searches
        features = self.embed(features)
        skips = []
        for step in range(len(within)):
            skips.append(features)
            features = self.down[step](features, down.pop(0))
            if shaped:
                features = features + self.describe[step](shaped.pop(0).to(features.dtype))
            if join and step == len(within) - 2:
                features = join(features)
            features = _residual(self.encode[step], features, within[step])
        for step in reversed(range(1, len(within))):
            features = self.up[step](self.up[step].narrow(features), skips.pop(), up.pop(step))
            features = _residual(self.decode[step - 1], features, within[step - 1])
        return self.up[0].narrow(features), skips.pop()


@register
class UNet(_Trunk):
    """A U-Net of `BasisConv` layers, which gives every point one score for each class.

    `network(features, clouds)` takes features [N, in_channels] and returns scores [N, num_classes].

    Args:
        spacings: The Poisson-disk spacing of each level, in the coordinates' units. All radii
            follow from them. The default suits airborne scans in metres.
        width: The number of channels on the finest level, which must be even. Each further level
            adds half of this number.
        weighting: The pair weighting on the sampled levels. The input points are always averaged,
            because they may be so dense that a density estimate would be slow.
        fine_levels: If this is at least 2 and less than the number of levels, the remaining levels
            form a separate context branch. That branch sees one point of each voxel and no
            features, so the far surroundings of a tile cost little.
        upright: Set this for scans whose z axis points up. Each fine level then gets further
            inputs: how wide, flat and level its neighbourhoods are, and how high each point lies in
            its own. These give no gradient to the positions. The kernels also start out sharper in
            z.
    """

    context: Any
    place: Any

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        spacings: Sequence[float] = (0.4, 0.8, 1.6, 3.2),
        width: int = 32,
        weighting: str = "normalized",
        fine_levels: int | None = None,
        upright: bool = False,
    ) -> None:
        check_levels(spacings, width)
        check.instance("upright", upright, bool)
        fine = (
            len(spacings) if fine_levels is None else check.integer("fine_levels", fine_levels, 2)
        )
        half = width // 2
        super().__init__(
            dense(in_channels, half), half, (half, width), spacings[:fine], width, weighting
        )
        self.spacings = tuple(spacings)
        self.head: Any = nn.Sequential(dense(width, width), PointLinear(width, num_classes))
        if fine < len(spacings):
            joined = self.widths[-2]
            self.context = _Trunk(
                nn.Identity(), 1, (joined, joined), spacings[fine - 1 :], 2 * width, weighting
            )
        if upright:
            self.describe = nn.ModuleList(dense(2 * SHAPE_CHANNELS, n) for n in self.widths)
            self.place = dense(RISE_CHANNELS, half)
            for layer in self.modules():
                if isinstance(layer, BasisConv) and not layer.basis.is_meta:
                    layer.basis.data[2] *= torch.logspace(0, 1, layer.bases, base=_SHARPEST)

    @property
    def _voxel(self) -> float | None:
        """The side of the voxels that the context branch samples, if there is one."""
        return self.spacings[len(self.down) - 2] if hasattr(self, "context") else None

    def forward(self, features: Tensor, clouds: Clouds) -> Tensor:
        levels = Hierarchy(clouds, self.spacings[: len(self.down)])
        neighbors = levels.neighbors(1, 0, self.spacings[0] * _INPUT_RADIUS)
        context = self._context_of(clouds)
        coarse, embedded = self._trunk(features, levels, self._search(levels), context)
        return self._scores(coarse, embedded, neighbors)

    def _scores_in_parts(
        self,
        features: Tensor,
        clouds: Clouds,
        parts: Iterable[Tensor],
        context: Context | None = None,
    ) -> Iterator[Tensor]:
        """In eval mode, the result of `forward` at each part's rows, with no work on other rows.

        In a dense scan, the last layers take half of the time and memory.
        """
        levels = Hierarchy(clouds, self.spacings[: len(self.down)])
        context, searches = context or self._context_of(clouds), self._search(levels)
        levels._forget()
        coarse, embedded = self._trunk(features, levels, searches, context)
        for rows in parts:
            neighbors = levels._neighbors_of_rows(1, rows, self.spacings[0] * _INPUT_RADIUS)
            yield self._scores(coarse, embedded.index_select(0, rows), neighbors)

    def _scores(self, coarse: Tensor, embedded: Tensor, neighbors: Neighbors) -> Tensor:
        if hasattr(self, "place"):
            found = rises(neighbors, self.spacings[0] * _INPUT_RADIUS)
            embedded = embedded + self.place(found.to(embedded.dtype))
        return self.head(self.up[0](coarse, embedded, neighbors))

    def _context_of(self, clouds: Clouds) -> Context | None:
        if not self._voxel:
            return None
        levels = Hierarchy(_sampled(clouds, self._voxel), self.context.spacings)
        ones = self.head[1].weight.new_ones(len(levels[0]), 1)
        return Context(self.context._run(ones, self.context._search(levels))[0], levels[1])

    def _trunk(
        self, features: Tensor, levels: Hierarchy, searches: _Searches, context: Context | None
    ) -> tuple[Tensor, Tensor]:
        if context is None:
            return self._run(features, searches)
        near = radius_search(context.clouds, self.context.spacings[0] * _INPUT_RADIUS, levels[-2])
        return self._run(
            features, searches, lambda own: own + self.context.up[0](context.features, own, near)
        )


def _residual(block: nn.Module, features: Tensor, neighbors: Neighbors) -> Tensor:
    if isinstance(block, FoldedConv):
        return block(features, neighbors, residual=True)
    return features + block(features, neighbors)


@outside_graphs
def _sampled(clouds: Clouds, side: float) -> Clouds:
    rows = voxel_sample(clouds.points, side, clouds.batch)
    return clouds._with(clouds.points.index_select(0, rows), clouds.batch.index_select(0, rows))


class _Up(nn.Module):
    """Carries coarse features to the finer level and mixes them with that level's own."""

    def __init__(self, coarse: int, skip: int, out_channels: int, weighting: str) -> None:
        super().__init__()
        # The convolution pays per fine point, so the channels are cut on the coarse ones.
        self.narrow = dense(coarse, skip)
        self.conv = ConvBlock(skip, out_channels, weighting)
        self.mix = dense(out_channels + skip, out_channels)

    def forward(self, narrowed: Tensor, skip: Tensor, neighbors: Neighbors) -> Tensor:
        parts = self.conv(narrowed, neighbors), skip
        return (
            self.mix(*parts) if isinstance(self.mix, FoldedDense) else self.mix(torch.cat(parts, 1))
        )
