"""Autograd for operators on rows, outside `torch.compile`.

Kernels give the result and the first derivatives. All higher ones come from a formula in plain
torch, slab by slab. Each order is a node of its own, so none stores anything but its inputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from pointcarlo.ops.runtime import padding, transforms
from pointcarlo.ops.runtime.slabs import Formula, Per, Slab, slabs, widened
from pointcarlo.structures import Neighbors


class Operation(ABC):
    """One call of an operator. `rows` is its `Neighbors`, or row splits where it has no sources.

    A tensor that it holds itself must have passed through `transforms.unwrapped`.
    """

    result = Per.QUERY
    keeps_result = False  # whether `backward` needs it, so that it may not be changed in place

    @abstractmethod
    def forward(self, rows: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The result, and then any further tensors that `backward` needs."""

    @abstractmethod
    def backward(
        self, rows: Any, inputs: Sequence[Tensor], kept: Sequence[Tensor], grad_out: Tensor,
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:  # fmt: skip
        """Each wanted input's gradient. `kept` starts with the result only with `keeps_result`."""

    @abstractmethod
    def layout(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Per], int]:
        """What each input's rows belong to, and how many values `formula` stores for a pair."""

    @abstractmethod
    def formula(self, rows: Any, slab: Slab, inputs: Sequence[Tensor]) -> Tensor:
        """The slab's part of the result, from its parts of the inputs, in at least float32."""


def differentiate(operation: Operation, rows: Neighbors | Tensor, *inputs: Tensor) -> Tensor:
    """The operation's result, with derivatives of any order, also under `torch.func.grad`."""
    transforms.refuse_unsupported()
    if padding.active() and Per.PAIR in operation.layout(inputs)[0]:
        raise padding.NotReplayableError("it gives an operator a value for each pair")
    if not transforms.active():
        return _Result.apply(_Call(operation, rows), *inputs)[0]
    plain = transforms.unwrapped
    rows = plain(rows) if isinstance(rows, Tensor) else rows._map(plain)
    return _TransformedResult.apply(_Call(operation, rows), *inputs)[0]


class _Call:
    def __init__(self, operation: Operation, rows: Neighbors | Tensor) -> None:
        self.operation, self.rows = operation, rows
        self.versions: list[int] = []

    def list_versions(self) -> list[int]:
        """The lists are not saved, since offloading hooks would copy them for each layer."""
        if isinstance(rows := self.rows, Tensor):
            lists = [rows]
        else:
            lists = [
                rows.row_splits,
                rows.indices,
                rows._radii,
                rows.source.batch,
                rows.query.batch,
            ]
        return [tensor._version for tensor in lists if not tensor.is_inference()]

    def check_unchanged(self) -> None:
        if self.list_versions() != self.versions:
            raise RuntimeError(
                "the row splits, indices, radii or batch ids that are needed for gradient "
                "computation have been modified by an inplace operation"
            )


def _save(ctx: Any, tensors: Sequence[Tensor]) -> None:
    """Points from inference mode cannot be saved, nor changed outside it."""
    ctx.unsaved = [tensor if tensor.is_inference() else None for tensor in tensors]
    ctx.save_for_backward(*[None if tensor.is_inference() else tensor for tensor in tensors])


def _saved(ctx: Any) -> list[Tensor]:
    return [b if a is None else a for a, b in zip(ctx.saved_tensors, ctx.unsaved, strict=True)]


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.call, *tensors = inputs
    ctx.call.versions = ctx.call.list_versions()
    _save(ctx, [*tensors, *(output if ctx.call.operation.keeps_result else output[1:])])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _first_derivatives(ctx: Any, grad_out: Tensor | None, as_node: bool) -> tuple:
    call, wanted = ctx.call, ctx.needs_input_grad[1:]
    if grad_out is None:
        return (None,) * (1 + len(wanted))
    call.check_unchanged()
    saved = _saved(ctx)
    inputs, kept = saved[: len(wanted)], saved[len(wanted) :]
    if not as_node:
        return None, *call.operation.backward(call.rows, inputs, kept, grad_out, wanted)
    layout, width = call.operation.layout(inputs)
    function = partial(call.operation.formula, call.rows)
    formula = Formula(lambda *parts: [function(*parts)], layout, [call.operation.result])
    kept = [transforms.unwrapped(tensor) for tensor in kept]
    return _differentiated(
        _Order(call, formula.derivative(wanted), width, wanted, kept), *inputs, grad_out
    )


class _Result(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = tuple(call.operation.forward(call.rows, inputs))
        _keep(ctx, (call, *inputs), results)
        return results

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, *_: None) -> tuple:
        return _first_derivatives(ctx, grad_out, torch.is_grad_enabled() or transforms.active())


class _TransformedResult(torch.autograd.Function):
    """In the form that `torch.func` needs, whose every call takes longer."""

    @staticmethod
    def forward(call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(call.operation.forward(call.rows, inputs))

    setup_context = staticmethod(_keep)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, *_: None) -> tuple:
        return _first_derivatives(ctx, grad_out, True)


@dataclass(eq=False)
class _Order:
    """The wanted gradients of the order below, from its inputs and its results' gradients."""

    call: _Call
    formula: Formula
    width: int
    wanted: Sequence[bool]
    kept: Sequence[Tensor] | None = None  # only in the first order, which the kernels compute

    def compute(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        rows, inputs = self.call.rows, tensors[: len(self.wanted)]
        if self.kept is not None:
            kept, self.kept = self.kept, None
            grads = self.call.operation.backward(rows, inputs, kept, tensors[-1], self.wanted)
            return tuple(compress(grads, self.wanted))  # type: ignore[arg-type]
        splits, indices = (
            (rows, None) if isinstance(rows, Tensor) else (rows.row_splits, rows.indices)
        )
        totals = [widened(torch.zeros_like(like)) for like in compress(inputs, self.wanted)]
        self.formula.add_up(slabs(splits, indices, self.width), tensors, totals)
        return tuple(totals)


def _differentiated(order: _Order, *tensors: Tensor) -> tuple:
    transforms.refuse_unsupported()
    grads = iter(_Derivatives.apply(order, *tensors))
    return None, *[next(grads) if is_wanted else None for is_wanted in order.wanted]


class _Derivatives(torch.autograd.Function):
    @staticmethod
    def forward(order: _Order, *tensors: Tensor) -> tuple[Tensor, ...]:
        return order.compute(tensors)

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        ctx.order, *tensors = arguments
        _save(ctx, tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple:
        below, wanted = ctx.order, ctx.needs_input_grad[1:]
        below.call.check_unchanged()
        order = _Order(below.call, below.formula.derivative(wanted), below.width, wanted)
        return _differentiated(order, *_saved(ctx), *grads)
