"""Trying a user's own network on one batch, before the run has written anything."""

import torch
from torch import Tensor, nn

from pointcarlo.tasks.base import TrainingData


@torch.no_grad()
def check_network(network: nn.Module, data: TrainingData, device: torch.device) -> None:
    """This also gives lazy layers their shapes."""
    name, batch = data.config.network, next(iter(data.batches(iter([0]), device, 0)))
    outputs = batch.through(network.to(device).eval(), device)
    expected = [len(batch.targets), data.config.num_outputs]
    if not isinstance(outputs, Tensor) or list(outputs.shape) != expected:
        found = (
            f"shape {list(outputs.shape)}"
            if isinstance(outputs, Tensor)
            else f"a {type(outputs).__name__}"
        )
        row = "point" if len(batch.targets) == len(batch.points) else "cloud"
        raise ValueError(
            f"network {name} must give a tensor of shape {expected}, with num_classes values for "
            f"each {row}, and gives {found}"
        )
    if not any(weight.requires_grad for weight in network.parameters()):
        raise ValueError(f"network {name} has no parameter to learn")
    if odd := [key for key, value in network.state_dict().items() if not isinstance(value, Tensor)]:
        raise ValueError(f"network {name} cannot be stored: {odd[0]} in its state is no tensor")
