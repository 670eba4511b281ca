"""spconv's convolutions. Every weight is [out_channels, *kernel_size, in_channels]."""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import nn

from pointcarlo import checks as check
from pointcarlo.dropin.missing import missing_names, refuse_arguments
from pointcarlo.ops import sparse_conv

from ..core import ConvAlgo
from .core import SparseConvTensor, expand_nd
from .modules import SparseModule
from .sites import Geometry

__getattr__ = missing_names(__name__)


class SparseConvolution(SparseModule):
    """The base of all the convolutions.

    `algo`, `fp32_accum` and `large_kernel_fast_algo` choose among the original's kernels. Ours
    serve for all of those, and always sum in float32.
    """

    def __init__(
        self, ndim: int, in_channels: int, out_channels: int, kernel_size: Any = 3, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int = 1, bias: bool = True, subm: bool = False,
        output_padding: Any = 0, transposed: bool = False, inverse: bool = False,
        indice_key: Hashable = None, algo: ConvAlgo | None = None, fp32_accum: bool | None = None,
        record_voxel_count: bool = False, *, large_kernel_fast_algo: bool = False,
        name: str | None = None, device: Any = None, dtype: torch.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(name)
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding = (
            expand_nd(ndim, sizes)
            for sizes in (kernel_size, stride, padding, dilation, output_padding)
        )
        refuse_arguments(
            __name__, ndim=ndim > 3, groups=groups != 1, output_padding=any(self.output_padding),
            record_voxel_count=record_voxel_count,
        )  # fmt: skip
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.groups, self.indice_key, self.algo = groups, indice_key, algo
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError("padding must be 0 where the kernel size and the stride are 1")
        if subm and not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"a submanifold kernel must have odd sizes, not {self.kernel_size}")
        shape, kind = (
            (out_channels, *self.kernel_size, in_channels),
            {"device": device, "dtype": dtype},
        )
        self.weight = nn.Parameter(torch.empty(shape, **kind))
        self.bias = nn.Parameter(torch.empty(out_channels, **kind)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = self.weight[0].numel() ** -0.5
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        check.instance("input", input, SparseConvTensor)
        features, size = input.features, tuple(self.kernel_size)
        check.shape("indices", input.indices, "N", 1 + self.ndim)
        check.shape("features", features, input.indices.shape[0], self.in_channels)
        check.same_device("features", features, "the layer", self.weight)
        if self.conv1x1:
            # The original reads this weight's memory as [in, out], and checkpoints depend on that.
            matrix = self.weight.reshape(self.in_channels, self.out_channels).to(features.dtype)
            bias = None if self.bias is None else self.bias.to(features.dtype)
            return input.replace_feature(nn.functional.linear(features, matrix.T, bias))
        if self.inverse:
            pairs = input._inverse_pairs(size, self.indice_key)
        else:
            pairs = input._pairs(self._geometry(), self.indice_key)
        out = sparse_conv(features, pairs.map, self.weight, self.bias)
        return input._after(pairs, out, None if self.inverse else self.indice_key)

    def _geometry(self) -> Geometry:
        window = tuple(self.kernel_size), tuple(self.dilation)
        if self.subm:  # the original ignores its stride and padding too
            return Geometry("submanifold", *window)
        kind = "transposed" if self.transposed else "strided"
        return Geometry(kind, *window, tuple(self.stride), tuple(self.padding))

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"


class _Forward(SparseConvolution):
    _kind: dict[str, Any]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int = 1, bias: bool = True,
        indice_key: Hashable = None, algo: ConvAlgo | None = None, fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups,
            bias, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, **self._kind, **options,
        )  # fmt: skip


class _Inverse(SparseConvolution):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, indice_key: Hashable,
        bias: bool = True, algo: ConvAlgo | None = None, fp32_accum: bool | None = None, *,
        large_kernel_fast_algo: bool = False, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            self.ndim, in_channels, out_channels, kernel_size, bias=bias, inverse=True,
            indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name,
        )  # fmt: skip


def _for_each_dimension(name: str, base: type, **kind: bool) -> list[Any]:
    members = {"__module__": __name__, "_kind": kind}
    return [type(f"{name}{ndim}d", (base,), members | {"ndim": ndim}) for ndim in (1, 2, 3)]


SubMConv1d, SubMConv2d, SubMConv3d = _for_each_dimension("SubMConv", _Forward, subm=True)
SparseConv1d, SparseConv2d, SparseConv3d = _for_each_dimension("SparseConv", _Forward)
SparseConvTranspose1d, SparseConvTranspose2d, SparseConvTranspose3d = _for_each_dimension(
    "SparseConvTranspose", _Forward, transposed=True
)
SparseInverseConv1d, SparseInverseConv2d, SparseInverseConv3d = _for_each_dimension(
    "SparseInverseConv", _Inverse
)
