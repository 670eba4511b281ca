"""A tensor's voxels, the maps between them, and what an `indice_key` remembers of those."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops import KernelMap, Voxels, strided_map, submanifold_map


class Geometry(NamedTuple):
    kind: str  # "submanifold", "strided" or "transposed"
    kernel_size: tuple[int, ...]
    dilation: tuple[int, ...]
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()


@dataclass(eq=False)
class ActiveSites:
    """The indices of a tensor and its bounds, with all that has been computed from them."""

    indices: Tensor
    shape: list[int]
    batch_size: int
    submanifold_maps: dict[Geometry, KernelMap] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._version = self.indices._version

    def describes(self, indices: Tensor, shape: Sequence[int], batch_size: int) -> bool:
        """Programs replace a tensor's indices, and also change them in place."""
        is_current = indices is self.indices and indices._version == self._version
        return is_current and list(shape) == self.shape and batch_size == self.batch_size

    def equals(self, other: "ActiveSites") -> bool:
        if self is other or self.describes(other.indices, other.shape, other.batch_size):
            return True
        # `indices` may have been changed since, so this compares the copy that the map was made on.
        ours, theirs = self.voxels, _checked(other.indices).long()
        return (
            self.shape == other.shape
            and ours.cells.device == theirs.device
            and torch.equal(torch.cat([ours.batch[:, None], ours.cells], 1), theirs)
        )

    @cached_property
    def voxels(self) -> Voxels:
        dims = len(self.shape)
        check.shape("indices", _checked(self.indices), "N", 1 + dims)
        try:
            voxels = Voxels(self.indices[:, 1:], self.indices[:, 0], num_clouds=self.batch_size)
        except ValueError:
            self.check_bounds()
            raise
        # The box is on the host already, which spares a wait for the GPU.
        box = zip(voxels._box.lower[-dims:], voxels._box.extent[-dims:], self.shape, strict=True)
        if any(lower < 0 or lower + extent > side for lower, extent, side in box):
            self.check_bounds()
        return voxels

    def check_bounds(self) -> None:
        indices = _checked(self.indices).long()
        outside = (indices < 0) | (indices >= indices.new_tensor([self.batch_size, *self.shape]))
        if outside.any():
            row = int(outside.nonzero()[0, 0])
            raise ValueError(
                f"row {row} of indices is {indices[row].tolist()}, which lies outside batch_size "
                f"{self.batch_size} and spatial_shape {self.shape}"
            ) from None


class IndiceData(NamedTuple):
    """The map of a layer, and the sites before and after it."""

    geometry: Geometry
    map: KernelMap
    source: ActiveSites
    query: ActiveSites


def build_pairs(source: ActiveSites, geometry: Geometry) -> IndiceData:
    kind, size, dilation, stride, padding = geometry
    if kind == "submanifold":
        if geometry not in source.submanifold_maps:
            built = submanifold_map(source.voxels, size, dilation=dilation)
            source.submanifold_maps[geometry] = built
        return IndiceData(geometry, source.submanifold_maps[geometry], source, source)
    axes = zip(source.shape, size, dilation, stride, padding, strict=True)
    if kind == "transposed":  # the original leaves the dilation out of this shape
        shape = [(side - 1) * s - 2 * p + k for side, k, _, s, p in axes]
    else:
        shape = [(side + 2 * p - d * (k - 1) - 1) // s + 1 for side, k, d, s, p in axes]
    if min(shape) < 1:
        raise ValueError(f"spatial_shape {source.shape} is too small for a layer with {geometry}")
    built = strided_map(
        source.voxels, size, stride, padding=padding, dilation=dilation, shape=shape,
        transposed=kind == "transposed",
    )  # fmt: skip
    indices = torch.cat([built.query.batch[:, None], built.query.cells], 1).int()
    query = ActiveSites(with_version(indices), shape, source.batch_size)
    query.voxels = built.query
    return IndiceData(geometry, built, source, query)


def with_version(indices: Tensor) -> Tensor:
    """Tensors that were made in inference mode do not count their changes, but this copy does."""
    if not indices.is_inference():
        return indices
    with torch.inference_mode(False):
        return indices.clone()


def _checked(indices: Tensor) -> Tensor:
    check.tensor("indices", indices, check.INTEGERS)
    return indices
