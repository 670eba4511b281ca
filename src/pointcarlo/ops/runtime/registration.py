"""Registers an `Operation` on neighbours for `torch.compile`, with its first derivatives."""

import inspect
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from pointcarlo.ops.runtime.autograd import Operation, differentiate
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.ops.runtime.slabs import Per
from pointcarlo.ops.transpose.api import keep_transposed, registered_transpose
from pointcarlo.structures import Neighbors


def register(
    name: str, make: Callable[..., Operation], fake: Callable[..., list[Tensor]]
) -> Callable[..., Tensor]:
    """Returns `call(neighbors, inputs, *settings)`, for compiled and eager code alike.

    Args:
        make: builds the operation from its settings, which are annotated numbers or strings.
        fake: makes the empty results of `forward` from the number of queries, the inputs and the
            settings.
    """

    def forward(
        inputs: list[Tensor], lists: list[Tensor], longest: int, longest_transposed: int,
        *settings: Any,
    ) -> list[Tensor]:  # fmt: skip
        neighbors = whole_neighbors(lists, longest, longest_transposed)
        return list(make(*settings).forward(neighbors, inputs))

    def backward(
        wanted: list[bool], inputs: list[Tensor], kept: list[Tensor], grad_out: Tensor,
        transposed: list[Tensor], lists: list[Tensor], longest: int, longest_transposed: int,
        *settings: Any,
    ) -> list[Tensor]:  # fmt: skip
        """The gradients of the wanted inputs alone."""
        neighbors = whole_neighbors(lists, longest, longest_transposed)
        if transposed:
            keep_transposed(neighbors, *transposed)
        grads: Any = make(*settings).backward(neighbors, inputs, kept, grad_out, wanted)
        return [grad.contiguous() for grad in compress(grads, wanted)]

    def fake_forward(inputs: list[Tensor], lists: list[Tensor], *rest: Any) -> list[Tensor]:
        return fake(lists[3].shape[0], inputs, *rest[2:])

    def fake_backward(wanted: list[bool], inputs: list[Tensor], *rest: Any) -> list[Tensor]:
        return [tensor.new_empty(tensor.shape) for tensor in compress(inputs, wanted)]

    registered = operator(name, fake_forward)(_naming_settings(forward, make))
    registered_backward = operator(f"{name}_backward", fake_backward)(
        _naming_settings(backward, make)
    )

    def keep(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
        tensors, lists, *ctx.rest = inputs
        kept = output if make(*ctx.rest[2:]).keeps_result else output[1:]
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*tensors, *kept, *lists)
        ctx.first_list = len(tensors) + len(kept)

    def gradients(ctx: Any, grads: list[Tensor]) -> tuple:
        wanted, saved = list(ctx.needs_input_grad[0]), list(ctx.saved_tensors)
        inputs, kept = saved[: len(wanted)], saved[len(wanted) : ctx.first_list]
        lists, transposed = saved[ctx.first_list :], []
        if Per.SOURCE in compress(make(*ctx.rest[2:]).layout(inputs)[0], wanted):
            # An operator of its own, so that the compiler can share it between layers.
            transposed = registered_transpose(lists, *ctx.rest[:2])
        arguments = wanted, inputs, kept, grads[0], transposed, lists, *ctx.rest
        found = iter(registered_backward(*arguments))
        of_inputs = [next(found) if is_wanted else None for is_wanted in wanted]
        return of_inputs, [None] * len(lists), *[None] * len(ctx.rest)

    registered.register_autograd(gradients, setup_context=keep)

    def call(neighbors: Neighbors, inputs: Sequence[Tensor], *values: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return registered(list(inputs), *flat_neighbors(neighbors), *values)[0]
        return differentiate(make(*values), neighbors, *inputs)

    return call


def _naming_settings(function: Any, make: Callable[..., Operation]) -> Any:
    """torch reads an operator's schema from its signature, where `*settings` says too little."""
    signature = inspect.signature(function)
    *fixed, _ = signature.parameters.values()
    settings = inspect.signature(make).parameters.values()
    function.__signature__ = signature.replace(parameters=[*fixed, *settings])
    return function
