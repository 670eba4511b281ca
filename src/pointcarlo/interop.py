"""Other libraries' arrays, and code that `torch.compile` must leave alone."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeGuard, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Array(Protocol):
    """A tensor, a NumPy array, or an array of any library that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, Tensor) or hasattr(value, "__dlpack__")


def as_tensor(name: str, value: Array) -> Tensor:
    """Shares the array's memory where torch can."""
    if isinstance(value, Tensor):
        return value
    if not is_array(value):
        kinds = "a Tensor, a NumPy array or a DLPack array"
        raise TypeError(f"{name} must be {kinds}, not {type(value).__name__}")
    try:
        if isinstance(value, np.ndarray):  # torch has no negative strides or other byte orders
            native = value.dtype.newbyteorder("=")
            return torch.from_numpy(np.require(value, native, ("C", "ALIGNED", "WRITEABLE")))
        return torch.from_dlpack(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise TypeError(f"{name} cannot be read as a tensor: {error}") from error


def outside_graphs(function: Function) -> Function:
    """Works like `torch.compiler.disable`, whose import would take over a second."""

    def call(*arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    # The compiler keeps only a few versions of each code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return cast(Function, wraps(function)(call))
