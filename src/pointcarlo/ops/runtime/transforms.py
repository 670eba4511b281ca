"""`torch.func` and `torch.jit.trace`, neither of which can see what a kernel does.

`torch.func.grad` and `vjp` wrap every tensor in one that has no memory of its own, and torch has no
public way to tell or to step outside. So this file alone uses its private functions. A wrapper that
gets past them has no address, and so raises an error in a kernel.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

active = torch._C._are_functorch_transforms_active


def refuse_unsupported() -> None:
    if torch._C._get_tracing_state():  # as `torch.jit.is_tracing`, in one call and not four
        raise RuntimeError(
            "torch.jit.trace cannot record pointcarlo's operators, and would keep this call's "
            "results for all later inputs. Use torch.compile."
        )
    if active():
        for transform in torch._C._functorch.get_interpreter_stack():
            if (name := transform.key().name.lower()) != "grad":
                raise NotImplementedError(
                    f"pointcarlo's operators support torch.func.grad and vjp, but not {name}"
                )


def unwrapped(value: Any) -> Any:
    """The tensor that holds a wrapper's memory. Anything else is returned as it is."""
    return torch.func.debug_unwrap(value) if isinstance(value, Tensor) else value


def suspended() -> AbstractContextManager:
    """Within it, results are not wrapped."""
    return torch._C._DisableFuncTorch()
