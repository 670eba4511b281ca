"""Random turns, stretches and noise for padded shapes [B, P, 3], and their normals."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pointcarlo.shapes.protocols import draw

ROTATIONS = ("none", "x", "y", "z", "any")
_TILT, _MOST_TILT = 0.06, 0.18  # radians


def rotations(about: str, count: int, generator: torch.Generator) -> Tensor:
    """Draws [count, 3, 3] turns about an axis with a slight tilt, or any rotations at all."""
    if about == "any":
        return _matrices(_gaussian(generator, count, 4))
    halves = math.pi * draw(generator, count)
    turns = halves.new_zeros(count, 4)
    turns[:, 0], turns[:, 1 + "xyz".index(about)] = halves.cos(), halves.sin()
    angles = (_TILT * _gaussian(generator, count, 3)).clamp(-_MOST_TILT, _MOST_TILT)
    tilts = torch.cat([angles.new_ones(count, 1), angles / 2], dim=1)
    return turned(_matrices(turns), _matrices(tilts))


def turned(vectors: Tensor, matrices: Tensor) -> Tensor:
    # Not a matrix product, which TF32 would round to three digits.
    return (vectors[..., None] * matrices[:, None]).sum(dim=2)


def stretched(
    points: Tensor, normals: Tensor, most: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Scales each axis by a random factor between 1 / (1 + most) and 1 + most."""
    factors = (1 + most) ** (2 * draw(generator, len(points), 1, 3) - 1)
    return points * factors, normalize(normals / factors, dim=2)


def jittered(points: Tensor, deviation: float, generator: torch.Generator) -> Tensor:
    return points + deviation * _gaussian(generator, *points.shape)


def _gaussian(generator: torch.Generator, *size: int) -> Tensor:
    return torch.randn(size, generator=generator, device=generator.device)


def _matrices(quaternions: Tensor) -> Tensor:
    unit = normalize(quaternions, dim=1)
    real, axis = unit[:, :1, None], unit[:, None, 1:].expand(-1, 3, 3)
    basis = torch.eye(3, device=unit.device).expand_as(axis)
    swept = 2 * torch.linalg.cross(axis, basis)
    return basis + real * swept + torch.linalg.cross(axis, swept)
