"""The sparse convolution beside spconv, spconv-triton and FlexGEMM, with the same weights."""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import torch
from torch import Tensor

import pointcarlo as pc
from benchmarks import workloads
from benchmarks.measure import Trial
from benchmarks.peers import installed
from benchmarks.trials import passes, relative_error

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-2}  # spconv adds halves up as halves

# Takes the features, and gives the output. It holds a map, or builds one anew at every call.
Convolve = Callable[[Tensor], Tensor]


@cache
def _indices(device: torch.device, points: int) -> Tensor:
    return torch.from_numpy(workloads.voxels(points)).to(device)


def _our_map(indices: Tensor, size: int) -> pc.ops.KernelMap:
    return pc.ops.submanifold_map(pc.ops.Voxels(indices[:, 1:], indices[:, 0]), size)


def _ours(layer: pc.nn.SparseConv, indices: Tensor, with_map: bool) -> Convolve:
    if with_map:
        return lambda features: layer(features, _our_map(indices, layer.kernel_size[0]))
    return partial(layer, kernel_map=_our_map(indices, layer.kernel_size[0]))


def _spconv(
    spconv: ModuleType, layer: pc.nn.SparseConv, indices: Tensor, with_map: bool
) -> Convolve:
    shape, maps = (indices[:, 1:].amax(0) + 1).tolist(), {}
    algo = spconv.ConvAlgo.Native if indices.is_cpu else None  # its CUDA builds must be told
    sizes = layer.in_channels, layer.out_channels, layer.kernel_size
    theirs = spconv.SubMConv3d(*sizes, indice_key="a", algo=algo)
    theirs.weight, theirs.bias = layer.weight, layer.bias
    theirs.train(layer.weight.requires_grad or indices.is_cpu)  # on a CPU, `eval()` takes no bias
    if indices.is_cpu and hasattr(spconv.ops, "get_current_stream"):
        spconv.ops.get_current_stream = lambda: 0  # its backward pass asks for one on the CPU too

    def convolve(features: Tensor) -> Tensor:
        out = theirs(spconv.SparseConvTensor(features, indices, shape, 1, indice_dict=dict(maps)))
        if not with_map:
            maps.update(out.indice_dict)
        return out.features

    return convolve


def _flexgemm(
    flex: ModuleType, layer: pc.nn.SparseConv, indices: Tensor, with_map: bool
) -> Convolve:
    shape = torch.Size([1, layer.in_channels, *(indices[:, 1:].amax(0) + 1).tolist()])
    maps = [None]

    def convolve(features: Tensor) -> Tensor:
        arguments = features, indices, shape, layer.weight, layer.bias, maps[0]
        out, built = flex.sparse_submanifold_conv3d(*arguments)
        maps[0] = None if with_map else built
        return out

    return convolve


def _peers(layer: pc.nn.SparseConv, indices: Tensor, with_map: bool) -> dict[str, Convolve]:
    known: dict[str, tuple[str, Callable[..., Convolve]]] = {"spconv": ("spconv.pytorch", _spconv)}
    if indices.is_cuda:
        known["spconv-triton"] = "spconv_triton.pytorch", _spconv
        # Its fast path takes at most 32 taps, and it rounds float32 to TF32.
        if layer.kernel_size == (3, 3, 3) and layer.weight.dtype != torch.float32:
            known["FlexGEMM"] = "flex_gemm.ops.spconv", _flexgemm
    return {
        name: make(module, layer, indices, with_map)
        for name, (path, make) in known.items()
        if (module := installed(path))
    }


def _on_threads(threads: int, function: Callable[[], object]) -> object:
    earlier = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return function()
    finally:
        torch.set_num_threads(earlier)


def convolution(
    device: torch.device, points: int, channels: tuple[int, int], dtype: torch.dtype, part: str,
    size: int = 3, with_map: bool = False, threads: int | None = None,
) -> Trial:  # fmt: skip
    """A submanifold layer with a bias. `part` is "forward" or "both"."""
    indices = _indices(device, points)
    layer = pc.nn.SparseConv(*channels, size).to(device, dtype)
    features, grad = (torch.randn(len(indices), c, device=device, dtype=dtype) for c in channels)
    # Where nothing requires a gradient, the peers leave the backward pass's lists out of a map.
    inputs = [tensor.requires_grad_(part == "both") for tensor in (features, *layer.parameters())]
    contenders = {"": _ours(layer, indices, with_map), **_peers(layer, indices, with_map)}
    calls = {
        name: passes(partial(call, features), inputs, grad, part)
        for name, call in contenders.items()
    }
    if device.type == "cpu":  # there spconv gives wrong rows on several threads
        own = threads or torch.get_num_threads()
        calls = {
            name: partial(_on_threads, 1 if name else own, call) for name, call in calls.items()
        }
    facts = {
        "pairs each": float((_our_map(indices, size)._table.sources >= 0).sum() / len(indices))
    }
    return Trial(calls.pop(""), calls, relative_error, _TOLERANCES[dtype], facts=facts)


def map_alone(device: torch.device, points: int, size: int) -> Trial:
    return Trial(partial(_our_map, _indices(device, points), size))
