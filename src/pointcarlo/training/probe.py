"""Trying a user's own network on one batch, before the run has written anything."""

import torch
from torch import Tensor, nn

from pointcarlo.models.batch import Batch
from pointcarlo.models.modules import copy_of
from pointcarlo.models.registry import wrap_network_errors
from pointcarlo.training.data import TrainingData


def check_network(network: nn.Module, data: TrainingData, device: torch.device) -> None:
    """Runs the network forward and backward, which also gives lazy layers their shapes."""
    name, batch = data.config.network, next(iter(data.batches(iter([0]), device, 0)))
    with wrap_network_errors(name, "fails on the first batch"), torch.no_grad():
        outputs = batch.forward(network.to(device).eval(), device)
    _check_shape(f"network {name}", outputs, batch, data.config.num_outputs)
    if odd := [key for key, value in network.state_dict().items() if not isinstance(value, Tensor)]:
        raise ValueError(f"network {name} cannot be stored: {odd[0]} in its state is not a tensor")

    # This runs on a copy, since training moves the statistics of batch norm.
    with wrap_network_errors(name, "fails on the first batch in training"):
        outputs = batch.forward(copy_of(network).train(), device)
    _check_shape(f"in training, network {name}", outputs, batch, data.config.num_outputs)
    if not outputs.requires_grad:
        raise ValueError(f"network {name} has no parameter to learn that its outputs depend on")
    with wrap_network_errors(name, "fails in the backward pass"):
        outputs.sum().backward()


def _check_shape(subject: str, outputs: object, batch: Batch, width: int) -> None:
    expected = [len(batch.targets), width]
    if not isinstance(outputs, Tensor):
        found = f"a {type(outputs).__name__}"
    elif list(outputs.shape) != expected:
        found = f"shape {list(outputs.shape)}"
    else:
        return
    row = "point" if len(batch.targets) == len(batch.points) else "cloud"
    raise ValueError(
        f"{subject} must give a tensor of shape {expected}, with num_classes values for each "
        f"{row}, and gives {found}"
    )
