import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor
from pointcarlo.ops.runtime import transforms
from pointcarlo.ops.runtime.library import operator


def invert_permutation(p: Array) -> Tensor:
    """Returns the inverse of a permutation, so that `out[p[i]] = i`.

    `p` is an int32 or int64 vector that holds each number from 0 to N - 1 once.

    Raises:
        ValueError: A value is out of range or duplicated. The message names it.
    """
    p = as_tensor("p", p)
    return _registered(p) if torch.compiler.is_compiling() else checked_inverse("p", p)


@operator("invert_permutation", lambda p: p.new_empty(p.shape))
def _registered(p: Tensor) -> Tensor:
    return checked_inverse("p", p)


def checked_inverse(name: str, p: Tensor) -> Tensor:
    transforms.refuse_unsupported()
    check.tensor(name, p, check.INDICES)
    if p.ndim != 1:
        raise ValueError(f"{name} must be a vector, not of shape {list(p.shape)}")
    check.within(name, p, len(p))
    positions = torch.arange(len(p), dtype=p.dtype, device=p.device)
    inverse = torch.full_like(positions, -1).scatter_(0, p.long(), positions)
    if len(p) and inverse.min() < 0:
        duplicated = int((torch.bincount(p) > 1).nonzero()[0])
        raise ValueError(f"{name} is not a permutation: {duplicated} is duplicated")
    return inverse
