import torch
from torch import Tensor

from pointcarlo.ops.curve.hilbert import STEPS


def curve_keys(points: Tensor, batch: Tensor, corners: Tensor, sides: Tensor, depth: int) -> Tensor:
    """[N] int64: the cloud, and then the rank along the curve of the point's cell."""
    positions = (points - corners[batch]) * (2**depth / sides[batch, None])
    x, y, z = positions.nan_to_num(0).clamp(0, 2**depth - 1).long().unbind(1)
    keys, state, steps = batch, torch.zeros_like(batch), batch.new_tensor(STEPS)
    for bit in reversed(range(depth)):
        step = steps[state | (x >> bit & 1) << 2 | (y >> bit & 1) << 1 | z >> bit & 1]
        keys, state = keys << 3 | step & 7, step & ~7
    return keys
