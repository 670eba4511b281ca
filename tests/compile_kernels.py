"""Runs a tour of the operators with every Triton launch replaced by a compilation.

    python -m tests.compile_kernels 90

It needs no GPU, and runs as a program because the test process has Triton's interpreter on. Prints
one line per compiled kernel. Results come from the CPU kernels, so the tour takes its real path.
"""

import sys
from functools import partial, partialmethod

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import pointcarlo as pc
from pointcarlo.ops.conv import balance
from pointcarlo.ops.runtime import dispatch, gpu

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
compiled = {}


def compile_instead(kernel, capability, programs, *arguments, **options):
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
    key = function.__name__, *signature.values(), *constants.items()
    if key not in compiled:
        source = ASTSource(function, signature, constants, alignment)
        compiled[key] = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        print(function.fn.__module__, function.__name__, len(compiled[key].asm["cubin"]))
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
            getattr(self.gpu, name)(*arguments)
            return getattr(self.cpu, name)(*arguments)

        return call


def tour(coordinates, features):
    clouds = pc.Clouds(torch.rand(50, 3, dtype=coordinates, requires_grad=True))
    pc.ops.poisson_sample(clouds, 0.3, relative=True)
    near = pc.ops.radius_search(clouds, 0.3)
    pc.ops.neighbor_density(near)
    for width in (1, 5):
        values = torch.ones(len(near.indices), width, dtype=features, requires_grad=True)
        pc.ops.reduce_subarrays_sum(values, near.row_splits).sum().backward()
    for layer in (pc.nn.MCConv(64), pc.nn.BasisConv(64, 64)):
        layer(torch.ones(50, 64, dtype=features, requires_grad=True), near).sum().backward()


def main(capability):
    gpu.Kernel.launch = partialmethod(compile_instead, capability)
    dispatch.load("basisconv", "gpu").SLAB_BYTES = 2**16
    balance._FEWEST_ROWS = 0
    dispatch.name_for = lambda tensor: "gpu"
    dispatch.load = partial(BothBackends, dispatch.load)
    tour(torch.float32, torch.float32)
    tour(torch.float64, torch.bfloat16)


if __name__ == "__main__":
    main(int(sys.argv[1]))
