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


def assume_sorted(batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    """The rows as they are; and the clouds' splits, followed by 1 if the ids are not sorted."""
    splits = torch.searchsorted(batch, torch.arange(num_clouds + 1))
    unsorted = (batch[1:] < batch[:-1]).any()
    return torch.arange(len(batch), dtype=torch.int32), torch.cat([splits, unsorted[None]])


def gather_columns(points: Tensor, order: Tensor, count: int) -> tuple[Tensor, Tensor]:
    rows = torch.cat([order, order[-1:].expand(count - len(order))])
    return points.index_select(0, rows).T.contiguous(), rows
