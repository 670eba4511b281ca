"""Muon (Jordan et al., 2024): momentum that is orthogonalised for each matrix.

Every direction of a layer then learns at one pace, also those that only a rare class needs.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
# Five steps of this polynomial bring a matrix's singular values near 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Makes an update as large as AdamW's typically is, so that one learning rate serves both.
_TYPICAL_UPDATE = 0.2
_SHORTEST_SIDE = 16


class Muon(torch.optim.AdamW):
    """Small matrices and vectors get AdamW, without decay.

    torch's own Muon takes one matrix at a time, which on a GPU costs a tenth of a step in launches.
    """

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        groups: list[dict[str, Any]] = [{"params": []}, {"params": [], "weight_decay": 0.0}]
        for weight in network.parameters():
            is_small = weight.ndim < 2 or min(weight.flatten(1).shape) < _SHORTEST_SIDE
            groups[is_small]["params"].append(weight)
        super().__init__(groups, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        if weights := [weight for weight in group["params"] if weight.grad is not None]:
            for weight in weights:
                if not self.state[weight]:  # AdamW loads no state without a step
                    self.state[weight].update(step=torch.zeros(()), mean=torch.zeros_like(weight))
            gradients, means = [w.grad for w in weights], [self.state[w]["mean"] for w in weights]
            torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
            torch._foreach_lerp_(gradients, means, _MOMENTUM)  # Nesterov's look ahead
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            updates = _orthogonalised([gradient.flatten(1) for gradient in gradients])
            for weight, update in zip(weights, updates, strict=True):
                rate = group["lr"] * _TYPICAL_UPDATE * math.sqrt(max(update.shape))
                weight.sub_(update.reshape(weight.shape), alpha=rate)
                weight.grad = None  # which AdamW passes over
        super().step()


def _orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Orthogonalises matrices of similar heights in one batch. Their padding stays zero."""
    wide = [each if len(each) <= each.shape[1] else each.T for each in matrices]
    batches = defaultdict(list)
    for number, matrix in enumerate(wide):
        batches[(len(matrix) - 1).bit_length() // 2].append(number)
    (a, b, c), results = _COEFFICIENTS, list(matrices)
    for numbers in batches.values():
        shapes = [wide[number].shape for number in numbers]
        batch = wide[0].new_zeros(len(shapes), *map(max, zip(*shapes, strict=True)))
        views = [batch[place, :rows, :columns] for place, (rows, columns) in enumerate(shapes)]
        torch._foreach_copy_(views, [wide[number] for number in numbers])
        found = batch / batch.norm(dim=(1, 2), keepdim=True).clamp_(min=1e-12)
        for _ in range(_ITERATIONS):
            gram = found @ found.mT
            found = found.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), found, beta=a)
        batch.copy_(found)
        for number, view in zip(numbers, views, strict=True):
            results[number] = view if wide[number] is matrices[number] else view.T
    return results
