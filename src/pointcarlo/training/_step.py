"""One step of training, with no wait for the GPU beyond those of the searches."""

from typing import Any

import torch
from torch import Tensor, nn

from pointcarlo.data._crops import Batch
from pointcarlo.data._scenes import IGNORED
from pointcarlo.structures import Clouds

_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 2.0


def make_optimizer(network: nn.Module) -> torch.optim.Optimizer:
    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    vectors = [weight for weight in network.parameters() if weight.ndim <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)


def train_step(
    network: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, class_weights: Tensor
) -> Tensor:
    """Update the network from a batch, on the device of `class_weights`, and return the loss."""
    device = class_weights.device
    points, cloud_ids, features, targets = (
        tensor.to(device, non_blocking=True)
        for tensor in (batch.points, batch.cloud_ids, batch.features, batch.targets)
    )
    clouds = Clouds(points, cloud_ids, num_clouds=batch.num_clouds)
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
        scores = network(features, clouds)
    loss = weighted_loss(scores.float(), targets, class_weights)

    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
    optimizer.step()
    return loss.detach()


def weighted_loss(scores: Tensor, targets: Tensor, class_weights: Tensor) -> Tensor:
    """The weighted mean cross-entropy. Zero, where torch's is NaN, if every target is ignored."""
    losses = nn.functional.cross_entropy(scores, targets, ignore_index=IGNORED, reduction="none")
    weights = class_weights[targets.clamp(min=0)] * (targets != IGNORED)
    return (losses * weights).sum() / weights.sum().clamp(min=1e-6)
