"""Defines and launches the GPU kernels."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointcarlo.ops import _compiling

WARP = 32

helper = triton.jit


def kernel(function: Callable[..., None]) -> Any:
    """Integer arguments stay out of the compiled code's key, so that new sizes never recompile."""
    kinds = function.__annotations__.items()
    sizes = [name for name, kind in kinds if kind is tl.int32 or kind is tl.int64]
    return triton.jit(function, do_not_specialize=sizes)


def launch(function: Any, programs: int, first: Tensor, *arguments: Any, **options: Any) -> None:
    """Runs on the current stream of the device that holds `first`."""
    if programs == 0:
        return
    if first.is_cuda and first.device.index != torch.cuda.current_device():
        with torch.cuda.device(first.device):
            function[(programs,)](first, *arguments, **options)
    else:
        function[(programs,)](first, *arguments, **options)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


@cache
def processors(device: torch.device) -> int:
    """Streaming multiprocessors. Triton's interpreter runs on CPU tensors, as if on one."""
    if device.type == "cpu":
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


@helper
def load_point(points: tl.tensor, index: tl.tensor) -> tl.tuple:
    address = points + index.to(tl.int64) * 3
    return tl.load(address), tl.load(address + 1), tl.load(address + 2)


@helper
def scaled_offset(point: tl.tuple, centre: tl.tuple, scale: tl.tensor) -> tl.tuple:
    """Subtracts in the coordinates' precision, and only then narrows to that of `scale`."""
    x = (point[0] - centre[0]).to(scale.dtype) * scale
    y = (point[1] - centre[1]).to(scale.dtype) * scale
    return x, y, (point[2] - centre[2]).to(scale.dtype) * scale


def _announce(*, cache_hit: bool, **details: Any) -> None:
    if not cache_hit:
        _compiling.announce()
    if _earlier_listener is not None:
        _earlier_listener(cache_hit=cache_hit, **details)


_earlier_listener = triton.knobs.compilation.listener
triton.knobs.compilation.listener = _announce
