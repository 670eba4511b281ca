"""One step of training, with no wait for the GPU beyond those of the searches."""

from typing import Any

import torch
from torch import Tensor, nn

from pointcarlo.data._batch import IGNORED, Batch

_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 2.0


def make_optimizer(network: nn.Module) -> torch.optim.Optimizer:
    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    vectors = [weight for weight in network.parameters() if weight.ndim <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)


def train_step(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    class_weights: Tensor,
    *,
    smoothing: float = 0.0,
    mixed_precision: bool = True,
) -> Tensor:
    """Update the network from a batch, on the device of `class_weights`, and return the loss."""
    device = class_weights.device
    targets = batch.targets.to(device, non_blocking=True)
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision and has_bfloat16):
        outputs = batch.through(network, device)
    if targets.is_floating_point():
        loss = direction_loss(outputs.float(), targets)
    else:
        loss = weighted_loss(outputs.float(), targets, class_weights, smoothing)

    optimizer.zero_grad()
    # With one device, autograd's own thread only adds a hand-over, which small batches feel.
    with torch.autograd.set_multithreading_enabled(False):
        loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
    optimizer.step()
    return loss.detach()


def weighted_loss(
    scores: Tensor, targets: Tensor, class_weights: Tensor, smoothing: float = 0.0
) -> Tensor:
    """The weighted mean cross-entropy. Zero, where torch's is NaN, if every target is ignored."""
    losses = nn.functional.cross_entropy(
        scores, targets, ignore_index=IGNORED, reduction="none", label_smoothing=smoothing
    )
    return _mean(losses, class_weights[targets.clamp(min=0)] * (targets != IGNORED))


def direction_loss(directions: Tensor, normals: Tensor) -> Tensor:
    """The mean distance between unit vectors, leaving out normals that are zero.

    It grows with the angle, as the score does. 1 - cos grows with its square, and so stops caring
    once a normal is roughly right.
    """
    distances = (nn.functional.normalize(directions, dim=1, eps=1e-6) - normals).norm(dim=1)
    return _mean(distances, (normals != 0).any(dim=1).float())


def _mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1e-6)
