"""Checks the arguments of structures, operators and layers. Each error names the argument."""

import math
import numbers
from collections.abc import Callable, Collection

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
COORDINATES = (torch.float32, torch.float64)
INDICES = (torch.int32, torch.int64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, *INDICES)

# The square of any length in this range is a normal float32.
SHORTEST_LENGTH, LONGEST_LENGTH = 1e-15, 1e15


def instance(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def tensor(name: str, value: Tensor, dtypes: Collection[torch.dtype]) -> None:
    instance(name, value, Tensor)
    if value.dtype not in dtypes:
        allowed = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} must be {allowed}, not {value.dtype}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, not {value.layout}")
    if not (value.is_cpu or value.is_cuda):
        raise ValueError(f"{name} must be on the CPU or a CUDA device, not {value.device}")


def shape(name: str, value: Tensor, *expected: int | str) -> None:
    """Checks a tensor's shape. A string among `expected` stands for any size."""
    sizes = value.shape
    fits = len(sizes) == len(expected)
    for want, have in zip(expected, sizes, strict=False):  # a generator takes twice as long
        fits = fits and (type(want) is str or want == have)
    if not fits:
        wanted = ", ".join(map(str, expected))
        raise ValueError(f"{name} must have shape [{wanted}], not {list(sizes)}")


def same_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.device != other.device:
        raise ValueError(f"{name} is on {value.device}, but {other_name} is on {other.device}")


def length(name: str, value: float) -> float:
    """Checks a radius, a cell size or a window, and returns it as a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    if not SHORTEST_LENGTH <= value <= LONGEST_LENGTH:
        raise ValueError(
            f"{name} must lie between {SHORTEST_LENGTH:g} and {LONGEST_LENGTH:g}, not {value}"
        )
    return float(value)


def lengths(name: str, values: Tensor, count: int) -> Tensor:
    """Checks a tensor of `count` radii, and returns a detached copy in float64."""
    tensor(name, values, FLOATS)
    shape(name, values, count)
    values = values.detach().to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    wrong = ~((values >= SHORTEST_LENGTH) & (values <= LONGEST_LENGTH))
    if wrong.any():
        row = int(wrong.nonzero()[0])
        try:
            length(name, float(values[row]))
        except ValueError as error:
            raise ValueError(f"{error} (row {row})") from None
    return values


def integer(name: str, value: int, least: int | None = None) -> int:
    # Testing for an abstract class is slow, so the usual type comes first.
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def within(name: str, indices: Tensor, limit: int) -> None:
    """Checks that every index lies in [0, limit)."""
    if indices.numel() == 0:
        return
    least, most = torch.stack(torch.aminmax(indices)).tolist()
    if least < 0 or most >= limit:
        culprit = least if least < 0 else most
        raise ValueError(f"{name} holds {culprit}, which is out of range [0, {limit})")


def summarise_splits(splits: Tensor) -> list[int]:
    """Returns the first and last entry, and the least and greatest of 0 and the rows' lengths."""
    lengths = splits.diff(prepend=splits[:1])
    return torch.stack([splits[0], splits[-1], *torch.aminmax(lengths)]).tolist()


def row_splits(
    name: str,
    splits: Tensor,
    total: int,
    summarise: Callable[[Tensor], list[int]] = summarise_splits,
) -> int:
    """Checks splits that cut `total` items into rows, and returns the longest row's length."""
    instance(name, splits, Tensor)
    if splits.dtype != torch.int64:
        raise ValueError(f"{name} must be int64, not {splits.dtype}")
    if splits.ndim != 1 or len(splits) == 0:
        raise ValueError(f"{name} must be a non-empty vector, not of shape {list(splits.shape)}")
    first, last, shortest, longest = summarise(splits.contiguous())
    if first != 0:
        raise ValueError(f"{name} must start at 0, not {first}")
    # A difference can wrap round to a positive one, but then some row is too long to be true.
    if shortest < 0 or longest > last >= 0:
        position = int((splits[1:] < splits[:-1]).nonzero()[0]) + 1
        raise ValueError(f"{name} must never decrease, but does at position {position}")
    if last != total:
        raise ValueError(f"{name} must end at {total}, the number of items, not {last}")
    return int(longest)
