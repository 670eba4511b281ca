"""One step of training."""

from typing import Any

import torch
from torch import Tensor, nn

from pointcarlo.models.batch import Batch
from pointcarlo.models.registry import is_built_in
from pointcarlo.nn import Graphed
from pointcarlo.progress import log
from pointcarlo.tasks.base import Loss
from pointcarlo.training.muon import Muon

_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 2.0


def make_optimizer(network: nn.Module, kind: str | None = None) -> torch.optim.Optimizer:
    if kind == "muon":
        return Muon(network, _WEIGHT_DECAY)
    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    vectors = [weight for weight in network.parameters() if weight.ndim <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    # The fused step takes neither complex weights nor transposed ones.
    is_plain = all(w.is_contiguous() and not w.is_complex() for w in network.parameters())
    return torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=is_plain or None)


def graphed_if_able(network: nn.Module, device: torch.device) -> nn.Module:
    """A user's network must ask for it: a replay would repeat the choices of its Python code."""
    if is_built_in(type(network)) or getattr(network, "cuda_graphs", False):
        return Graphed(network)
    if device.type == "cuda":
        log.info(
            "%s trains eagerly, without CUDA graphs, because it does not set cuda_graphs = True",
            type(network).__name__,
        )
    return network


def train_step(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    loss_of: Loss,
    *,
    device: torch.device,
    mixed_precision: bool = True,
) -> Tensor:
    """Update the network from a batch, and return the loss."""
    optimizer.zero_grad()
    targets = batch.targets.to(device, non_blocking=True)
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision and has_bfloat16):
        outputs = batch.forward(network, device)
    loss = loss_of(outputs.float(), targets)
    # With one device, autograd's own thread only adds a hand-over, which small batches feel.
    with torch.autograd.set_multithreading_enabled(False):
        loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
    optimizer.step()
    return loss.detach()
