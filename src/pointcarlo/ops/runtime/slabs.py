"""Evaluates a formula in plain torch, or its derivatives, on a bounded slab of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import compress, pairwise

import torch
from torch import Tensor

from pointcarlo.ops.runtime.splits import row_of_each
from pointcarlo.structures import take_rows

SLAB_VALUES = {"cpu": 2**22, "cuda": 2**25}  # in one intermediate result, unless a row needs more


class Per(Enum):
    """What a tensor's rows belong to, and so what a formula gets of it."""

    QUERY = auto()  # the slab's rows
    PAIR = auto()  # the slab's pairs
    SOURCE = auto()  # the source's row, for each of the slab's pairs
    ALL = auto()  # the whole tensor, as for a parameter


@dataclass(frozen=True, eq=False)
class Slab:
    """Some consecutive, whole rows."""

    rows: slice
    pairs: slice
    splits: Tensor  # from 0
    row: Tensor  # of each pair, from 0
    indices: Tensor | None  # each pair's source

    def spread(self, values: Tensor) -> Tensor:
        """From rows to pairs."""
        return take_rows(values, self.row)

    def sum(self, terms: Tensor) -> Tensor:
        """From pairs to rows."""
        return _add_rows(terms.new_zeros(len(self.splits) - 1, *terms.shape[1:]), self.row, terms)

    def part(self, tensor: Tensor, per: Per) -> Tensor:
        if per is Per.SOURCE:
            return tensor[self.indices]
        return tensor if per is Per.ALL else tensor[self.rows if per is Per.QUERY else self.pairs]

    def add(self, total: Tensor, per: Per, part: Tensor) -> None:
        """The adjoint of `part`."""
        if per is Per.SOURCE:
            assert self.indices is not None
            _add_rows(total, self.indices, part)
        else:
            self.part(total, per).add_(part)


def _add_rows(total: Tensor, rows: Tensor, terms: Tensor) -> Tensor:
    """On each device, the form that adds up in a fixed order."""
    if total.is_cuda:
        return total.index_put_((rows,), terms, accumulate=True)
    return total.index_add_(0, rows, terms)


def slabs(splits: Tensor, indices: Tensor | None, width: int) -> Iterator[Slab]:
    """Each has so few rows and pairs that `width` values for each are within the bound."""
    count = len(splits) - 1
    items = splits + torch.arange(count + 1, device=splits.device)
    step = max(SLAB_VALUES[splits.device.type] // max(width, 1), 1)
    targets = torch.arange(0, int(items[-1]) + step, step, device=splits.device)
    bounds = torch.searchsorted(items, targets).clamp_(max=count).unique_consecutive()
    for (first, start), (last, stop) in pairwise(torch.stack([bounds, splits[bounds]], 1).tolist()):
        own = splits[first : last + 1] - start
        sources = None if indices is None else indices[start:stop].long()
        rows, pairs = slice(first, last), slice(start, stop)
        yield Slab(rows, pairs, own, row_of_each(own, stop - start), sources)


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of a slab's parts of some tensors, whose results are parts too."""

    function: Callable[[Slab, Sequence[Tensor]], Sequence[Tensor]]
    inputs: Sequence[Per]
    results: Sequence[Per]

    def derivative(self, wanted: Sequence[bool]) -> "Formula":
        """From the inputs and then the results' gradients, to the wanted inputs' gradients."""

        def gradients(slab: Slab, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            inputs, grads = tensors[: len(wanted)], tensors[len(wanted) :]
            nested = torch.is_grad_enabled()
            with torch.enable_grad():
                leaves = [tensor.requires_grad_() for tensor in compress(inputs, wanted)]
                results = self.function(slab, inputs)
                used = [result.requires_grad for result in results]
                if not any(used):
                    return [torch.zeros_like(leaf) for leaf in leaves]
                results, grads = list(compress(results, used)), list(compress(grads, used))
                return torch.autograd.grad(
                    results, leaves, grads, create_graph=nested, materialize_grads=True
                )

        return Formula(
            gradients, [*self.inputs, *self.results], list(compress(self.inputs, wanted))
        )

    def add_up(self, parts: Iterator[Slab], inputs: Sequence[Tensor], totals: list[Tensor]) -> None:
        with torch.no_grad(), torch.autocast(inputs[0].device.type, enabled=False):
            for slab in parts:
                pairs = zip(inputs, self.inputs, strict=True)
                results = self.function(slab, [widened(slab.part(*p).detach()) for p in pairs])
                for total, per, result in zip(totals, self.results, results, strict=True):
                    slab.add(total, per, result)


def widened(tensor: Tensor) -> Tensor:
    """Halves as float32, and a copy of a tensor from inference mode, which autograd refuses."""
    if tensor.is_floating_point() and tensor.element_size() < 4:
        return tensor.float()
    return tensor.clone() if tensor.is_inference() else tensor
