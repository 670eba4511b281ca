"""A voxel's signature says which taps of a kernel find a voxel from it: each sets a bit."""

import itertools
from functools import cache

import torch
from torch import Tensor

from pointcarlo.ops.voxels.box import Triple


@cache
def signature_bits(taps: Triple, device: torch.device) -> Tensor:
    """Each tap's bit, in the signatures' type. The taps of a large kernel share bits.

    Rare taps, which are the far and the upright ones, get the highest bits. Narrow signatures sort
    faster, so a small kernel has a narrow type.
    """
    offsets = list(itertools.product(*(range(1 - size, size, 2) for size in taps)))
    by_rarity = sorted(offsets, key=lambda offset: (sum(x * x for x in offset), abs(offset[-1])))
    rank = {offset: place for place, offset in enumerate(by_rarity)}
    dtype, width = (torch.int16, 15) if len(offsets) <= 15 else (torch.int32, 31)
    bits = [1 << rank[offset] * width // len(offsets) for offset in offsets]
    return torch.tensor(bits, dtype=dtype, device=device)
