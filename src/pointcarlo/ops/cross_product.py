import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor

# torch has no arithmetic for these. The signed types wrap round to the same bits.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_REAL = (*check.INTEGERS, *_SIGNED, *check.FLOATS)


def cross(a: Array, b: Array) -> Tensor:
    """Returns the cross product along the last axis, for any integer or float type.

    `a` and `b` must have the same type and the same shape [..., 3], since nothing is broadcast. The
    result is differentiable.
    """
    a, b = as_tensor("a", a), as_tensor("b", b)
    check.tensor("a", a, _REAL)
    check.tensor("b", b, [a.dtype])
    check.same_device("b", b, "a", a)
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise ValueError(
            f"a and b must have the same shape [..., 3], not {list(a.shape)} and {list(b.shape)}"
        )
    if signed := _SIGNED.get(a.dtype):
        return torch.linalg.cross(a.view(signed), b.view(signed)).view(a.dtype)
    return torch.linalg.cross(a, b)
