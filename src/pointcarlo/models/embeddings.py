"""Taking a network's embeddings: the input of the last linear layer that it calls."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn


class WithEmbeddings(nn.Module):
    """Gives a network's outputs and, in further columns, its embeddings."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *arguments: Any) -> Tensor:
        return self.of(lambda: self.network(*arguments))

    def of(self, run: Callable[[], Tensor]) -> Tensor:
        """For another way to run the network."""
        last: list[Tensor] = []

        def remember(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            last[:] = inputs[:1]

        with ExitStack() as hooks:
            for module in self.network.modules():
                if isinstance(module, nn.Linear):
                    hooks.enter_context(module.register_forward_pre_hook(remember))
            outputs = run()
        if not last or last[0].shape[:-1] != outputs.shape[:-1]:
            raise ValueError(
                "embeddings need a network whose last linear layer takes one row for each row "
                "of the network's result"
            )
        return torch.cat([outputs, last[0]], dim=1)
