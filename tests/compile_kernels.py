"""Runs a tour of the operators with every Triton launch replaced by a compilation.

    python -m tests.compile_kernels 90 80

It needs no GPU, and runs as a program because the test process has Triton's interpreter on. Prints
one line per compiled kernel. Results come from the reference, so the tour takes its real path.

These binaries never run, so they are not optimised, and have a cache of their own. Architectures
differ in their tensor cores, so those after the first get each kernel with products, once.
"""

import inspect
import os
import sys
from contextlib import nullcontext
from functools import partial, partialmethod
from unittest import mock

import torch
import triton
import triton.language as tl
from triton._C.libtriton import passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import pointcarlo as pc
from pointcarlo import pyg
from pointcarlo.ops.conv import balance
from pointcarlo.ops.norm.api import padded_batch_norm
from pointcarlo.ops.runtime import dispatch, gpu, padding

POINTERS = {
    torch.int8: "*i8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
}
SCALARS = {"int32": "i32", "int64": "i64", "fp32": "fp32", "fp64": "fp64"}
compiled = set()


def without_coalescing():
    """That pass widens loads, and takes most of the time for a long kernel."""
    return mock.patch.object(passes.ttgpuir, "add_coalesce")


def uses_products(module):
    return "tl.dot" in (source := inspect.getsource(module)) or "conv.fragments" in source


def compile_instead(kernel, capabilities, programs, *arguments, **options):
    function, options = kernel.function, gpu.DEFAULT_OPTIONS | options
    values = dict(zip(function.arg_names, arguments, strict=False))
    values |= {name: options.pop(name) for name in function.arg_names if name in options}
    signature, constants, alignment = {}, {}, {}
    for place, name in enumerate(function.arg_names):
        value, kind = values[name], kernel.kinds[name]
        if kind is tl.constexpr or value is None:
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, torch.Tensor):
            signature[name] = POINTERS[value.dtype]
            alignment[place,] = [["tt.divisibility", 16]]
        else:
            signature[name] = SCALARS[str(kind)]
    key = function.fn.__module__, function.__name__, *signature.values(), *constants.items()
    name, has_products = key[:2], uses_products(inspect.getmodule(function.fn))
    for capability in capabilities if has_products else capabilities[:1]:
        is_first = capability == capabilities[0]
        if (variant := (capability, *(key if is_first else name))) not in compiled:
            compiled.add(variant)
            source = ASTSource(function, signature, constants, alignment)
            with nullcontext() if is_first and has_products else without_coalescing():
                binary = triton.compile(source, GPUTarget("cuda", capability, 32), options)
            print(capability, *name, len(binary.asm["cubin"]))
    if function.__name__ == "_search":
        values["totals"].fill_(1)  # one pair and one crowded query: all four sweeps follow


class BothBackends:
    """Calls an operator's GPU function for its launches, and returns the CPU one's result."""

    def __init__(self, load, operator, _):
        self.gpu, self.cpu = load(operator, "gpu"), load(operator, "reference")

    def __getattr__(self, name):
        if not callable(getattr(self.gpu, name)):
            return getattr(self.gpu, name)

        def call(*arguments):
            unfilled = getattr(self.gpu, name)(*arguments)
            if name == "find":  # only the GPU's gives the signatures
                return [*self.cpu.find(*arguments), unfilled[1]]
            is_for_launches = name == "list_tiles"  # the reference needs none, and makes none
            return unfilled if is_for_launches else getattr(self.cpu, name)(*arguments)

        return call


def ones(*shape, dtype):
    return torch.ones(shape, dtype=dtype, requires_grad=True)


def tour(coordinates, features):
    clouds = pc.Clouds(torch.rand(50, 3, dtype=coordinates, requires_grad=True))
    pc.ops.poisson_sample(clouds, 0.3, relative=True)
    pc.ops.farthest_sample(clouds, 3)
    pc.ops.knn_search(clouds, 3)
    wide = torch.rand(50, 5, dtype=coordinates)
    pyg.knn(wide, wide, 3)
    for rows in (wide, wide[:, :3]):
        pyg.radius(rows, rows, 0.1, max_num_neighbors=3)
    pyg.fps(wide)
    near = pc.ops.radius_search(clouds, 0.3)
    pc.ops.transpose_neighbors(pc.ops.radius_search(clouds, 0.3, clouds.points.detach()))
    pc.ops.neighbor_density(near)
    pairs, splits, heads = len(near.indices), near.row_splits, ones(50, 4, 16, dtype=features)
    weights = pc.ops.softmax_subarrays(ones(pairs, 4, dtype=features), splits)
    results = [
        *(
            pc.ops.reduce_subarrays_sum(ones(pairs, width, dtype=features), splits)
            for width in (1, 5)
        ),
        pc.ops.reduce_subarrays(weights, splits, "max"),
        pc.ops.aggregate(heads.flatten(1), near, "max", weights=weights),
        pc.ops.attend(heads, heads, heads, near, bias=weights),
        pc.nn.MCConv(64)(heads.flatten(1), near),
        pc.nn.BasisConv(64, 64)(heads.flatten(1), near),
    ]
    sum(result.sum() for result in results).backward()


def tour_of_variants():
    """Kernel points, and rows whose pairs have radii of their own."""
    near = pc.ops.radius_search(torch.rand(50, 3, requires_grad=True), torch.rand(50) / 4 + 0.3)
    transposed = pc.ops.transpose_neighbors(near)[0]
    for layer in (pc.nn.MCConv(16, weighting="sum"), pc.nn.KPConv(16, 16)):
        layer(torch.ones(50, 16, dtype=torch.float16), transposed).sum().backward()


def tour_of_voxels():
    for dtype, channels, points in ((torch.float32, 5, 1), (torch.bfloat16, 96, 1e4)):
        voxels = pc.ops.Voxels(pc.ops.voxelize(torch.rand(50, 3) * points, 0.3)[0].cells.int())
        down, layer = pc.ops.strided_map(voxels), pc.nn.SparseConv(channels, channels, 2)
        layer(ones(len(voxels), channels, dtype=dtype), down).sum().backward()


def tour_of_padding():
    for dtype, channels in ((torch.float32, 5), (torch.bfloat16, 48)):
        sizes = padding.Padding([64, 64, 8, 500])
        sizes.reserve_rows(torch.tensor([50]))
        with padding.padded(sizes):
            pc.Hierarchy(torch.rand(64, 3), [0.3]).neighbors(0, 0, 0.3)
            running = torch.zeros(channels), torch.ones(channels)
            out = padded_batch_norm(ones(64, channels, dtype=dtype), *running, training=True)
            out.sum().backward()


def main(capabilities):
    os.environ.update(DISABLE_LLVM_OPT="1", DISABLE_PTXAS_OPT="1", TRITON_DISABLE_LINE_INFO="1")
    triton.knobs.cache.dir += "/pointcarlo-unoptimised"
    gpu.Kernel.launch = partialmethod(compile_instead, capabilities)
    dispatch.load("basisconv", "gpu").SLAB_BYTES = 2**16
    balance._FEWEST_ROWS = 0
    dispatch.name_for = lambda tensor: "gpu"
    dispatch.load = partial(BothBackends, dispatch.load)
    tour(torch.float32, torch.float32)
    tour(torch.float64, torch.bfloat16)
    tour_of_variants()
    pc.ops.grid_sort(torch.rand(50, 3), 1e-4)  # wide keys
    tour_of_voxels()
    tour_of_padding()


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]])
