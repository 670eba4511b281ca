"""spconv's pooling, which has the output voxels of a strided convolution."""

from collections.abc import Hashable
from typing import Any

from pointcarlo import checks as check
from pointcarlo.dropin.missing import missing_names, refuse_arguments
from pointcarlo.ops import sparse_pool

from ..core import ConvAlgo
from .core import SparseConvTensor, expand_nd
from .modules import SparseModule
from .sites import Geometry

__getattr__ = missing_names(__name__)


class _Pool(SparseModule):
    ndim: int
    _reduce: str

    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
        indice_key: Hashable = None, algo: ConvAlgo | None = None, record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(name)
        refuse_arguments(__name__, record_voxel_count=record_voxel_count)
        stride = kernel_size if stride is None else stride
        self.kernel_size, self.stride, self.padding, self.dilation = (
            expand_nd(self.ndim, sizes) for sizes in (kernel_size, stride, padding, dilation)
        )
        self.indice_key, self.algo = indice_key, algo

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        check.instance("input", input, SparseConvTensor)
        check.shape("indices", input.indices, "N", 1 + self.ndim)
        sizes = map(tuple, (self.kernel_size, self.dilation, self.stride, self.padding))
        pairs = input._pairs(Geometry("strided", *sizes), self.indice_key)
        out = sparse_pool(input.features, pairs.map, self._reduce)
        if self._reduce == "max":  # the original's maximum starts from 0
            out = out.relu()
        return input._after(pairs, out, self.indice_key)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


def _for_each_dimension(name: str, reduce: str) -> list[Any]:
    members = {"__module__": __name__, "_reduce": reduce}
    return [type(f"{name}{ndim}d", (_Pool,), members | {"ndim": ndim}) for ndim in (1, 2, 3)]


SparseMaxPool1d, SparseMaxPool2d, SparseMaxPool3d = _for_each_dimension("SparseMaxPool", "max")
SparseAvgPool1d, SparseAvgPool2d, SparseAvgPool3d = _for_each_dimension("SparseAvgPool", "mean")
