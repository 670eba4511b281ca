"""Containers, and the layers that leave the voxels alone."""

from collections import OrderedDict
from typing import Any, Self

import torch
from torch import Tensor, nn

from .core import SparseConvTensor

Identity = nn.Identity


class SparseModule(nn.Module):
    """A module that takes the sparse tensor, where others take its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class SparseSequential(SparseModule):
    """Takes modules, an OrderedDict of them, or keywords."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in [*(args[0].items() if is_named else enumerate(args)), *kwargs.items()]:
            if str(name) in self._modules:
                raise ValueError(f"two modules are named {name}")
            self.add_module(str(name), module)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        if name is None and str(len(self)) in self._modules:
            raise KeyError(f"a module is named {len(self)} already")
        self.add_module(str(len(self)) if name is None else name, module)

    def __getitem__(self, idx: int) -> Any:
        return list(self._modules.values())[idx]

    def __len__(self) -> int:
        return len(self._modules)

    def forward(self, input: Any) -> Any:
        module: Any
        for module in self._modules.values():
            if isinstance(input, SparseConvTensor) and not is_spconv_module(module):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """Takes a sparse tensor or plain features."""


class SparseReLU(_OnFeatures, nn.ReLU):
    """Takes a sparse tensor or plain features."""


class SparseIdentity(_OnFeatures, nn.Identity):
    """Takes a sparse tensor or plain features."""


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class ConcatTable(SparseModule):
    """Gives its input to each of its modules, and lists the results."""

    def add(self, module: nn.Module) -> Self:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


class AddTable(SparseModule):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return sum(input[1:], input[0])


class JoinTable(SparseModule):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([x.features for x in input], 1))


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule | SparseBatchNorm | SparseReLU)
