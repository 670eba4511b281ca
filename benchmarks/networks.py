"""Whole training steps, as a user's own loop makes them: from bare tensors to the optimiser."""

from functools import cache
from importlib import import_module
from itertools import cycle

import torch
from torch import Tensor, nn

import pointcarlo as pc
from benchmarks.inputs import Cloud
from benchmarks.measure import Trial
from pointcarlo.training.simulate import simulate_scan

_EXAMPLES = {"KPConvUNet": "kpconv_unet", "AttentionUNet": "attention_unet"}
_SPACINGS = (0.4, 0.8, 1.6, 3.2)


def classifier_step(cloud: Cloud, graphed: bool = False) -> Trial:
    network = pc.models.MCClassS(1, 40, width=64)
    labels = torch.randint(40, (cloud.clouds().num_clouds,), device=cloud.points.device)
    return _steps(
        network, [(torch.ones_like(cloud.points[:, :1]), cloud, labels)], graphed, torch.float32
    )


def unet_step(device: torch.device, count: int, name: str, graphed: bool = False) -> Trial:
    """On squares of four simulated airborne scans in turn, so that the levels' sizes change."""
    batches = []
    for seed in range(4):
        points, labels = _square(seed, count).to(device), torch.randint(8, (count,), device=device)
        batches.append((points[:, 2:] / 10, Cloud(points, 1.0), labels))
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    return _steps(_unet_named(name)(1, 8, spacings=_SPACINGS), batches, graphed, dtype)


def _unet_named(name: str) -> type[nn.Module]:
    if name not in _EXAMPLES:
        return getattr(pc.models, name)
    return getattr(import_module(f"examples.{_EXAMPLES[name]}"), name)


@cache
def _square(seed: int, count: int) -> Tensor:
    points = torch.from_numpy(simulate_scan(seed, side=(count / 4) ** 0.5).points)
    points = (points - points.mean(0)).float()
    return points[points[:, :2].abs().amax(1).argsort()[:count].sort().values]


def _steps(
    network: nn.Module,
    batches: list[tuple[Tensor, Cloud, Tensor]],
    graphed: bool,
    dtype: torch.dtype,
) -> Trial:
    device = batches[0][0].device
    optimizer = torch.optim.Adam(network.to(device).parameters(), fused=True)
    network, turns = pc.nn.Graphed(network) if graphed else network, cycle(batches)

    def step() -> None:
        features, cloud, labels = next(turns)
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            scores = network(features, cloud.clouds())
        nn.functional.cross_entropy(scores.float(), labels).backward()
        optimizer.step()

    for _ in batches:
        step()
    return Trial(step)
