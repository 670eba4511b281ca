"""Handling a torch module of which nothing else is known."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pointcarlo.models.registry import is_built_in


class _DetachedCopies(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copy_of(network: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses one that holds a computed tensor, such as its last attention map."""
    with nullcontext() if is_built_in(type(network)) else _DetachedCopies():
        return copy.deepcopy(network)


def stored_names(network: nn.Module) -> dict[str, str]:
    """The keys of its `state_dict` by their names in a file, which lack `torch.compile`'s mark."""
    return {key.replace("_orig_mod.", ""): key for key in network.state_dict()}


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    state = network.state_dict()
    return {name: state[key] for name, key in stored_names(network).items()}
