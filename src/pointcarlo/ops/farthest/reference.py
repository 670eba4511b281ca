import numpy as np
import torch
from torch import Tensor


def sample(points: Tensor, batch: Tensor, order: Tensor, plan: np.ndarray) -> Tensor:
    """The picked rows of [N, D] points, which `order` lists cloud after cloud, ascending in each.

    `plan` has a row for each cloud: where it starts in `order`, its size, which of
    its points is picked first, where its picks start in the result, and how many they are.
    """
    picks = []
    for start, size, pick, _, count in plan.tolist():
        rows = order[start : start + size]
        cloud, nearest = points[rows], points.new_full((size,), torch.inf)
        for _ in range(count):
            picks.append(int(rows[pick]))
            nearest = nearest.minimum(sum((cloud - cloud[pick]).square().T, nearest.new_zeros(())))
            nearest[pick] = -1
            pick = int(nearest.argmax())  # the first of equals
    return batch.new_tensor(picks)
