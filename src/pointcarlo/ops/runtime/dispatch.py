"""Picks an operator's kernels by the tensor's device, importing Numba or Triton at first use."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from torch import Tensor

from pointcarlo.ops.runtime import transforms


def kernels(operator: str, tensor: Tensor) -> ModuleType:
    return load(operator, name_for(tensor))


def name_for(tensor: Tensor) -> str:
    return "gpu" if tensor.is_cuda else "cpu"


def load(operator: str, backend: str) -> ModuleType:
    """Every operator comes here before a kernel runs."""
    transforms.refuse_unsupported()
    return _import(operator, backend)


@cache
def _import(operator: str, backend: str) -> ModuleType:
    if backend == "gpu" and find_spec("triton") is None:
        raise ImportError(
            "pointcarlo's GPU kernels need Triton, which comes with torch's CUDA builds for Linux. "
            "Install one of those, or move the tensors to the CPU."
        )
    return import_module(f"pointcarlo.ops.{operator}.{backend}")
