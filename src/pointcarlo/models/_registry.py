"""Networks by name. A model file holds a name from here, and never code."""

from collections.abc import Mapping
from inspect import Parameter, signature

from torch import nn

_NETWORKS: dict[str, type[nn.Module]] = {}


def register(network: type[nn.Module]) -> type[nn.Module]:
    _NETWORKS[network.__name__] = network
    return network


def network_class(name: str) -> type[nn.Module]:
    return _NETWORKS[name]


def parameters_of(name: str) -> Mapping[str, Parameter]:
    return signature(network_class(name)).parameters
