"""A convolution's pair weights, in both directions, and the fade towards the ball's edge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows, pair_offsets, rows_of
from pointcarlo.ops.density.api import weigh
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime import dispatch, transforms
from pointcarlo.ops.runtime.slabs import widened
from pointcarlo.ops.transpose.api import transposed_rows
from pointcarlo.structures import Neighbors


@dataclass(eq=False)
class PairWeights:
    """`plain`, times (1 - |offset|²)² with `fade`.

    Holds no reference to its Neighbors: a cycle would keep GPU memory until a collection.
    """

    plain: Tensor
    fade: bool = False
    _faded: Tensor | None = None
    _transposed: Tensor | None = None

    def by_query(self, neighbors: Neighbors) -> tuple[Rows, Tensor]:
        rows = rows_of(neighbors)
        if not self.fade:
            return rows, self.plain
        if self._faded is None:
            self._faded = (
                _depths(pair_offsets(rows, self.plain.dtype)[1]).square_().mul_(self.plain)
            )
        return rows, self._faded

    def by_source(self, neighbors: Neighbors) -> tuple[Rows, Tensor]:
        rows, pairs = transposed_rows(neighbors)
        if self._transposed is None:
            values = self.by_query(neighbors)[1]
            self._transposed = dispatch.kernels("transpose", pairs).reorder(values, rows, pairs)
        return rows, self._transposed

    def of_slab(self, pairs: slice, offsets: Tensor) -> Tensor:
        """Of some pairs, with the fade differentiable in their offsets."""
        plain = widened(self.plain[pairs])
        return plain * _depths(offsets).square() if self.fade else plain

    def offset_gradients(self, neighbors: Neighbors, pair_grads: Tensor) -> Tensor:
        """[E, 3], from each unweighted term's gradient by its offset and the term, [E, 4]."""
        rows, values = self.by_query(neighbors)
        gradients = pair_grads[:, :3] * values[:, None]
        if self.fade:
            offsets = pair_offsets(rows, values.dtype)[1]
            shares = pair_grads[:, 3] * self.plain * _depths(offsets)
            gradients.addcmul_(shares[:, None], offsets, value=-4)
        return gradients


def _depths(offsets: Tensor) -> Tensor:
    return (1 - offsets.square().sum(1)).clamp_(min=0)


def shared_weights(
    neighbors: Neighbors, weighting: str, window: float, fade: bool, features: Tensor
) -> PairWeights:
    dtype = summing_type(features.dtype)
    # A graph that read the cache would be recompiled with it, and torch.func would leave wrappers.
    if torch.compiler.is_compiling() or transforms.active():
        return PairWeights(weigh(neighbors, weighting, window, dtype), fade)
    key = weighting, window if weighting in ("mc", "normalized") else None, fade, dtype
    if key not in neighbors._derived:
        neighbors._derived[key] = PairWeights(weigh(neighbors, weighting, window, dtype), fade)
    return neighbors._derived[key]
