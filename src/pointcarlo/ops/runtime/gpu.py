"""Defines and launches the GPU kernels."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from pointcarlo.kernels import compiling
from pointcarlo.ops.runtime import transforms

WARP = 32
# The kernels are tuned with fused multiply-adds, which Triton 3.10 no longer makes unasked.
DEFAULT_OPTIONS = {"enable_fp_fusion": True}
# `compiled.run` is private. With any other version, every launch takes Triton's own, slower way.
_KNOWS_LAUNCHER = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))
_IS_COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)

helper = triton.jit
_gpu_count = cache(torch.cuda.device_count)


class Kernel:
    """A Triton kernel, and what has been compiled from it.

    Scalar arguments are annotated with their type and never specialised on, so that new sizes do
    not recompile; constants come last. What remains is cheap to look up, and a launch from here
    takes a fraction of the time of Triton's own. Small batches are bound by that time.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        kinds = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
        scalars = [name for name, kind in kinds.items() if isinstance(kind, tl.dtype)]
        self.function = triton.jit(function, do_not_specialize=scalars)
        self.kinds = kinds
        self._pointers = [place for place, kind in enumerate(kinds.values()) if kind is tl.tensor]
        self._first_constant = len(self._pointers) + len(scalars)
        self._compiled: dict[tuple, tuple] = {}

    def launch(self, programs: int, *arguments: Any, **options: Any) -> None:
        """Runs on the current stream of the device that holds the first argument."""
        if programs == 0:
            return
        device = arguments[0].get_device()
        if device < 0:  # CPU tensors, in Triton's interpreter
            with transforms.suspended():
                self.function[(programs,)](*map(transforms.unwrapped, arguments), **options)
        elif _gpu_count() == 1 or device == torch.cuda.current_device():
            self._launch_here(device, programs, arguments, options)
        else:
            with torch.cuda.device(device):
                self._launch_here(device, programs, arguments, options)

    def _launch_here(self, device: int, programs: int, arguments: tuple, options: dict) -> None:
        values, parts, address_bits = list(arguments), [device, *options.items()], 0
        for place in self._pointers:
            if (tensor := arguments[place]) is None:
                parts.append(None)
            else:
                try:
                    values[place] = address = tensor.data_ptr()
                except RuntimeError:  # a wrapper of torch.func's
                    values[place] = address = transforms.unwrapped(tensor).data_ptr()
                address_bits |= address
                parts.append(tensor.dtype)
        if address_bits % 16:  # Triton compiles a kernel for each set of aligned pointers
            parts.append(tuple((values[place] or 0) % 16 == 0 for place in self._pointers))
        key = (*parts, *arguments[self._first_constant :])
        if known := self._compiled.get(key):
            run, current_stream, handles, named = known
            run(programs, 1, 1, current_stream(device), *handles, *values, *named)
            return
        plain = map(transforms.unwrapped, arguments)
        compiled = self.function[(programs,)](*plain, **(DEFAULT_OPTIONS | options))
        if _KNOWS_LAUNCHER:
            handles = compiled.function, compiled.packed_metadata, None, None, None  # no hooks
            named = [options[name] for name in list(self.kinds)[len(arguments) :]]
            current_stream = triton.runtime.driver.active.get_current_stream
            self._compiled[key] = compiled.run, current_stream, handles, named


kernel = Kernel


def may_round(dtype: torch.dtype) -> bool:
    """Whether torch's settings let a product in this type use the tensor cores' short mantissa."""
    return dtype != torch.float32 or torch.backends.cuda.matmul.fp32_precision == "tf32"


def dot_precision(dtype: torch.dtype) -> str:
    """Three TF32 products on split operands are as accurate as one in float32."""
    return "tf32" if may_round(dtype) else "tf32x3"


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


@cache
def processors(device: torch.device) -> int:
    """Streaming multiprocessors. Triton's interpreter runs on CPU tensors, as if on one."""
    if device.type == "cpu":
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


def shared_memory(device: torch.device) -> int:
    """The bytes that one program can have. Triton's interpreter gets as many as an H200 has."""
    if device.type == "cpu":
        return 227 * 1024
    properties: Any = torch.cuda.get_device_properties(device)  # torch's stubs lack this one
    return properties.shared_memory_per_block_optin


@helper
def load_point(points: tl.tensor, index: tl.tensor) -> tl.tuple:
    address = points + index.to(tl.uint32).to(tl.int64) * 3
    return tl.load(address), tl.load(address + 1), tl.load(address + 2)


@helper
def scaled_offset(point: tl.tuple, centre: tl.tuple, scale: tl.tensor) -> tl.tuple:
    """Subtracts in the coordinates' precision, and only then narrows to that of `scale`."""
    x = (point[0] - centre[0]).to(scale.dtype) * scale
    y = (point[1] - centre[1]).to(scale.dtype) * scale
    return x, y, (point[2] - centre[2]).to(scale.dtype) * scale


@helper
def row_scale(batch: tl.tensor, radii: tl.tensor, sign: tl.tensor, row: tl.tensor) -> tl.tensor:
    """With `pair_scale`, the factor of a pair's offset, as `conv.rows.Rows` defines it."""
    if batch is None:
        scale = sign + tl.zeros(row.shape, tl.float32)
    else:
        scale = sign / tl.load(radii + tl.load(batch + row)).to(tl.float32)
    return scale


@helper
def pair_scale(batch: tl.tensor, radii: tl.tensor, scale: tl.tensor, index: tl.tensor) -> tl.tensor:
    if batch is None:
        scale = scale / tl.load(radii + index).to(tl.float32)
    return scale


@helper
def prefetch(address: tl.tensor) -> None:
    """Starts to bring a line into the cache. It takes no register, and nothing waits for it."""
    if _IS_COMPILED:
        tl.inline_asm_elementwise(
            "prefetch.global.L1 [$1];", "=r,l", [address.to(tl.int64)], tl.int32, False, 1
        )


def _announce(*, cache_hit: bool, **details: Any) -> None:
    if not cache_hit:
        compiling.announce()
    if _earlier_listener is not None:
        _earlier_listener(cache_hit=cache_hit, **details)


_earlier_listener = triton.knobs.compilation.listener
triton.knobs.compilation.listener = _announce
