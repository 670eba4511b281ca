"""What a network is told about each point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# A field's outliers are cut off this many standard deviations from its mean.
_FIELD_LIMIT = 8.0
# A cell's key is column * _COLUMN_STRIDE + row.
_COLUMN_STRIDE = 1 << 32
# A voxel's key is a hash: its cell's key times this odd number, plus its layer.
_CELL_STRIDE = 0x2545F4914F6CDD1D
# A layer of a cell is a surface if it holds more than this many points, plus this share of them.
_MOST_STRAYS, _STRAY_SHARE = 2, 0.002


@dataclass(frozen=True)
class InputField:
    """A field of the file, given to the network as (value - origin - offset) / scale.

    `default` stands in where a file lacks the field; None makes the field required. `origin` is
    subtracted before the values become float32, where that would lose their detail.
    """

    name: str
    offset: float
    scale: float
    default: float | None
    origin: float = 0.0


@dataclass(frozen=True)
class Inputs:
    """A constant, the height above the lowest point nearby at several scales, and file fields.

    With `skips_strays`, low noise does not count as the lowest point.
    """

    fields: tuple[InputField, ...]
    height_cells: tuple[float, ...]
    height_scale: float
    skips_strays: bool = False

    @property
    def channels(self) -> int:
        return 1 + len(self.height_cells) + len(self.fields)

    @property
    def origins(self) -> dict[str, float]:
        return {field.name: field.origin for field in self.fields if field.origin}

    @property
    def defaults(self) -> dict[str, float | None]:
        return {field.name: field.default for field in self.fields}

    def features(self, points: np.ndarray | Tensor, values: np.ndarray | Tensor) -> Tensor:
        """float32 [N, channels], from points [N, 3] and the fields' raw values [N, fields]."""
        points, values = torch.as_tensor(points), torch.as_tensor(values)
        features = points.new_ones(len(points), self.channels, dtype=torch.float32)
        columns = iter(features[:, column] for column in range(1, self.channels))
        for heights in self._heights(points):
            # The logarithm keeps both a kerb and a tower in range.
            scaled = heights.float().div_(self.height_scale)
            next(columns).copy_(scaled.abs().log1p_().copysign_(scaled))
        for field, raw in zip(self.fields, values.T, strict=True):
            scaled = (raw - field.offset).div_(field.scale).nan_to_num_()
            next(columns).copy_(scaled.clamp_(-_FIELD_LIMIT, _FIELD_LIMIT))
        return features

    def _heights(self, points: Tensor) -> Iterator[Tensor]:
        cells = self.height_cells
        if not (self.skips_strays and cells and len(points)):
            yield from heights_above_lowest(points, cells)
            return
        # Lifted over the surface, a stray lowers nothing. Its own height is negative.
        lifted = points.clone()
        lifted[:, 2] = lift_strays(points, cells[-1], cells[0])
        depths = lifted[:, 2] - points[:, 2]
        yield from (heights.sub_(depths) for heights in heights_above_lowest(lifted, cells))


def lift_strays(points: Tensor, cell: float, layer: float) -> Tensor:
    """The points' heights, with low noise moved up over the lowest surface of its cell.

    Each cell in plan is cut into layers, and a layer with enough points is a surface. What lies
    more than one layer under the lowest surface is noise. It moves to a cell's side above that
    surface, which clears the ground on most slopes.
    """
    # A GPU divides by a plain number through its reciprocal, which moves the points on an edge.
    places = (points / points.new_tensor([cell, cell, layer])).floor_().long()
    cell_keys = places[:, 1].add(places[:, 0], alpha=_COLUMN_STRIDE)
    keys = places[:, 2].add(cell_keys, alpha=_CELL_STRIDE)
    voxels, voxel_of_point, counts = keys.unique(return_inverse=True, return_counts=True)
    layers = torch.empty_like(voxels).scatter_(0, voxel_of_point, places[:, 2])
    cells, cell_of_voxel = (voxels - layers).unique(return_inverse=True)
    totals = torch.zeros_like(cells).index_add_(0, cell_of_voxel, counts)
    is_surface = counts > _MOST_STRAYS + _STRAY_SHARE * totals.take(cell_of_voxel).double()
    floors = torch.full_like(cells, -torch.inf, dtype=torch.float64)
    floors.scatter_reduce_(
        0, cell_of_voxel[is_surface], layers[is_surface].double(), "amin", include_self=False
    )
    floors = floors.take(cell_of_voxel)
    tops = torch.where(layers < floors - 1, floors * layer + cell, -torch.inf).to(points.dtype)
    return torch.maximum(points[:, 2], tops.take(voxel_of_point))


def heights_above_lowest(points: Tensor, cells: Sequence[float]) -> Iterator[Tensor]:
    """For each cell size, each point's height above the lowest in the 3 × 3 cells around it.

    The sizes are multiples of the first, so all further work is on its cells and not on points.
    """
    if not cells:
        return
    if points.is_cpu and len(points) and points.dtype in (torch.float32, torch.float64):
        from pointcarlo.model_file import inputs_cpu

        if (heights := inputs_cpu.heights_above_lowest(points.detach().numpy(), cells)) is not None:
            yield from torch.from_numpy(heights)
            return
    keys, cell_of_point, lowest = _lowest_in_cells(points, points[:, 2], cells[0])
    columns = (keys + _COLUMN_STRIDE // 2) // _COLUMN_STRIDE
    places = torch.stack([columns, keys - columns * _COLUMN_STRIDE], dim=1)
    centres = (places.double() + 0.5) * cells[0]
    steps = torch.arange(3, device=keys.device)[:, None]
    for cell in cells:
        keys, larger, own = _lowest_in_cells(centres, lowest, cell)
        # In each of the three columns, the cells beside one are consecutive, if they exist.
        middles = keys + (steps - 1) * _COLUMN_STRIDE
        found = (torch.searchsorted(keys, middles - 1) + steps[:, None]).clamp_(max=len(keys) - 1)
        is_beside = (keys.take(found) - middles).abs_() <= 1
        around = own.take(found).where(is_beside, own).amin(dim=(0, 1))
        yield points[:, 2] - around.take(larger).take(cell_of_point)


def _lowest_in_cells(plan: Tensor, heights: Tensor, cell: float) -> tuple[Tensor, Tensor, Tensor]:
    """The grid is fixed to the coordinates' origin, so it is the same for every tile."""
    # A GPU divides by a plain number through its reciprocal, which moves the points on an edge.
    side = plan.new_tensor(cell)
    column, row = ((plan[:, axis] / side).floor_().long() for axis in (0, 1))
    keys, cell_of_point = row.add_(column, alpha=_COLUMN_STRIDE).unique(return_inverse=True)
    lowest = heights.new_full(keys.shape, torch.inf)
    return keys, cell_of_point, lowest.scatter_reduce_(0, cell_of_point, heights, "amin")
