"""Whether a network can be given a survey's own coordinates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pointcarlo.model_file.config import Config
from pointcarlo.structures import Clouds

_POINTS = 512
# In spacings.
_SIDE, _SMALL_SHIFT, _LARGE_SHIFT = 16, 0.37, 1e6
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16, Tensor.to, Tensor.type, Tensor.type_as)
_NARROW = (torch.float32, torch.float16, torch.bfloat16)


class _NarrowingWatch(TorchFunctionMode):
    """Notices a cast to less than float64 of values that all exceed `least`."""

    def __init__(self, least: float) -> None:
        self.least, self.has_seen = least, False

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func in _CASTS and isinstance(result, Tensor) and result.dtype in _NARROW:
            wide = args[0].dtype == torch.float64 and result.numel() > 0
            self.has_seen |= wide and bool((args[0] > self.least).all())
        return result


@torch.no_grad()
def needs_local_coordinates(network: nn.Module, config: Config, device: torch.device) -> bool:
    """Training crops are in float32 round their centre, and a survey is in float64 far away.

    A network of our layers sees offsets alone, and keeps its samples between tiles only in the
    survey's coordinates. One that reads the positions fails on those, rounds them to float32, or
    changes far more than a slight shift changes it.
    """
    generator, spacing = torch.Generator().manual_seed(0), config.scenes.spacing
    draw = torch.rand(_POINTS, 3 + config.inputs.channels, generator=generator, dtype=torch.float32)
    points, features = _SIDE * spacing * (draw[:, :3].to(device) - 0.5), draw[:, 3:].to(device)
    plain, nudged = (network(features, Clouds(points + s * spacing)) for s in (0, _SMALL_SHIFT))
    try:
        with _NarrowingWatch(_LARGE_SHIFT * spacing / 2) as watch:
            moved = network(features, Clouds(points.double() + _LARGE_SHIFT * spacing))
    except (RuntimeError, TypeError):
        return True
    chance, change = ((other - plain).abs().mean() for other in (nudged, moved))
    is_steady = change <= 5 * chance + 1e-4 * plain.abs().mean()
    return watch.has_seen or moved.dtype != plain.dtype or not is_steady
