"""Whether a network can be given a survey's own coordinates."""

import torch
from torch import nn

from pointcarlo.checkpoint.config import Config
from pointcarlo.structures import Clouds

_POINTS = 512
# In spacings.
_SIDE, _SMALL_SHIFT, _LARGE_SHIFT = 16, 0.37, 1e6


@torch.no_grad()
def needs_local_coordinates(network: nn.Module, config: Config, device: torch.device) -> bool:
    """Training crops are in float32 round their centre, and a survey is in float64 far away.

    A network of our layers sees offsets alone, and keeps its samples between tiles only in the
    survey's coordinates. One that reads the positions fails on those, or changes far more than a
    slight shift changes it.
    """
    generator, spacing = torch.Generator().manual_seed(0), config.scenes.spacing
    draw = torch.rand(_POINTS, 3 + config.inputs.channels, generator=generator, dtype=torch.float32)
    points, features = _SIDE * spacing * (draw[:, :3].to(device) - 0.5), draw[:, 3:].to(device)
    plain, nudged = (network(features, Clouds(points + s * spacing)) for s in (0, _SMALL_SHIFT))
    try:
        moved = network(features, Clouds(points.double() + _LARGE_SHIFT * spacing))
    except (RuntimeError, TypeError):
        return True
    chance, change = ((other - plain).abs().mean() for other in (nudged, moved))
    return moved.dtype != plain.dtype or not change <= 5 * chance + 1e-4 * plain.abs().mean()
