"""spconv's sparse tensor."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.dropin.missing import refuse_arguments
from pointcarlo.interop import outside_graphs

from .sites import ActiveSites, Geometry, IndiceData, build_pairs, with_version


class SparseConvTensor:
    """[N, C] features, and their [N, 1 + D] indices: the cloud, and then the cell."""

    def __init__(
        self, features: Tensor, indices: Tensor, spatial_shape: Sequence[int], batch_size: int,
        grid: Tensor | None = None, voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, IndiceData] | None = None, benchmark: bool = False,
        permanent_thrust_allocator: bool = False, enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:  # fmt: skip
        refuse_arguments(__name__, benchmark=benchmark, enable_timer=enable_timer)
        check.shape("features", features, "N", "C")
        check.shape("indices", indices, "N", 1 + len(spatial_shape))
        self._features, self.indices = features, indices
        self.spatial_shape, self.batch_size = [int(side) for side in spatial_shape], int(batch_size)
        self.grid, self.voxel_num = grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self._sites: ActiveSites | None = None

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, _: Tensor) -> None:
        raise ValueError("features cannot be set. Use x = x.replace_feature(features).")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @classmethod
    def from_dense(cls, x: Tensor) -> Self:
        """The cells of a [B, ..., C] tensor in which any channel is not zero."""
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], len(x))

    def dense(self, channels_first: bool = True) -> Tensor:
        """[B, C, ...], or [B, ..., C]."""
        self._current_sites().check_bounds()
        grid = self.features.new_zeros(self.batch_size, self.features.shape[1], *self.spatial_shape)
        if not channels_first:
            grid = grid.view(self.batch_size, *self.spatial_shape, self.features.shape[1])
        cells = grid.movedim(1, -1) if channels_first else grid
        cells[self.indices.to(grid.device).long().unbind(1)] = self.features
        return grid

    def shadow_copy(self) -> Self:
        self._current_sites()  # so that the copies share what any of them computes
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def replace_feature(self, feature: Tensor) -> Self:
        copy = self.shadow_copy()
        copy._features = feature
        return copy

    def find_indice_pair(self, key: Hashable) -> IndiceData | None:
        return self.indice_dict.get(key)

    def minus(self) -> Self:
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> Self:
        features = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + features)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    @outside_graphs
    def _current_sites(self) -> ActiveSites:
        bounds = self.spatial_shape, self.batch_size
        if self._sites is None or not self._sites.describes(self.indices, *bounds):
            self.indices = with_version(self.indices)
            self._sites = ActiveSites(self.indices, list(map(int, bounds[0])), int(bounds[1]))
        return self._sites

    @outside_graphs
    def _pairs(self, geometry: Geometry, key: Hashable) -> IndiceData:
        """The pairs that the key holds, or new ones."""
        sites, pairs = self._current_sites(), self.indice_dict.get(key)
        if pairs is None:
            return build_pairs(sites, geometry)
        if pairs.geometry != geometry:
            raise ValueError(f"indice_key {key!r} has {pairs.geometry}, but this layer {geometry}")
        if not pairs.source.equals(sites):
            raise ValueError(f"indice_key {key!r} was made on other voxels than this tensor has")
        return pairs

    @outside_graphs
    def _inverse_pairs(self, kernel_size: tuple[int, ...], key: Hashable) -> IndiceData:
        pairs = self.indice_dict.get(key)
        if pairs is None or pairs.geometry.kind == "submanifold":
            raise ValueError(f"no earlier strided layer has the indice_key {key!r} to invert")
        if pairs.geometry.kernel_size != kernel_size:
            raise ValueError(
                f"indice_key {key!r} has the kernel size {pairs.geometry.kernel_size}, but this "
                f"layer {kernel_size}"
            )
        if not pairs.query.equals(self._current_sites()):
            raise ValueError(
                f"the layer with indice_key {key!r} gave other voxels than this tensor has, so it "
                "cannot be inverted here"
            )
        return IndiceData(pairs.geometry, pairs.map.transpose(), pairs.query, pairs.source)

    def _after(self, pairs: IndiceData, features: Tensor, key: Hashable = None) -> Self:
        """A layer's output. As in the original, its key is known downstream of it only."""
        out = self.replace_feature(features)
        out.indice_dict = self.indice_dict | ({} if key is None else {key: pairs})
        if pairs.query is not pairs.source:
            out._sites, out.indices = pairs.query, pairs.query.indices
            out.spatial_shape = list(pairs.query.shape)
        return out


def expand_nd(ndim: int, val: Any) -> list[int]:
    """One number for each axis, from one for all or from a sequence."""
    sizes = torch.as_tensor(val, device="cpu").flatten().tolist()
    if len(sizes) not in (1, ndim):
        raise ValueError(f"a layer of {ndim} dimensions takes one size or {ndim}, not {val}")
    return sizes * (ndim // len(sizes))
