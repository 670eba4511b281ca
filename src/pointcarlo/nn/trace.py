"""Decides from the torch operations that a network runs whether padding can change its results.

The network is traced twice, with other capacities. An axis whose size differs between the two
traces is padded. Every operation on such an axis must be known to keep its rows apart, and no
number that it is given may follow the size. No tensor's values take part, so the answer holds for
all weights and batches. pointcarlo's own operators know of the padding, and are not traced.
"""

import inspect
import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pointcarlo.ops.runtime.padding import NotReplayableError

_AWARE_OF_PADDING = ("pointcarlo.ops.", "pointcarlo.hierarchy", "pointcarlo.structures")
# These know of it too, but a user may have put other modules into them, and those are traced.
_OWN_NETWORKS = "pointcarlo.models."
_TRACER = "pointcarlo.nn.capture"

# Arguments that say how large a result is.
_SIZES = {"size", "shape", "repeats", "N"}
# These treat every element alone, or only move axes, and lack torch's tag for that.
_ELEMENTWISE = {
    "_prelu_kernel", "_to_copy", "alias", "bernoulli", "clone", "copy", "detach", "empty",
    "empty_like", "expand", "fill", "floor_divide", "full", "full_like", "hardswish",
    "log_sigmoid_forward", "masked_fill", "native_dropout", "new_empty", "new_full", "new_ones",
    "new_zeros", "normal", "ones", "ones_like", "permute", "rand", "rand_like", "randn",
    "randn_like", "rsub", "squeeze", "stack", "t", "transpose", "uniform", "unsqueeze", "where",
    "zero", "zeros", "zeros_like",
}  # fmt: skip
# These work on the last axes, whose sizes are among their arguments.
_NORMS = {"native_layer_norm", "_fused_rms_norm"}
_BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm"}
_PRODUCTS = {"mm": "self", "bmm": "self", "mv": "self", "addmm": "mat1", "baddbmm": "batch1"}


class TracedTensor(NamedTuple):
    """Stands for a tensor in a trace."""

    sizes: tuple[int, ...]
    padded: frozenset[int] = frozenset()  # its axes, once two traces have been compared


class Call(NamedTuple):
    operation: Any
    arguments: dict[str, Any]
    results: Any
    is_backward: bool


class Trace(TorchDispatchMode):
    """Lists the operations that the network's own Python code runs."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.is_backward = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **kwargs or {})
        if _is_called_by_network():
            named = {known.name: known.default_value for known in func._schema.arguments}
            named |= dict(zip(named, args, strict=False)) | (kwargs or {})
            if func is torch.ops.aten.lift_fresh.default:  # a tensor made of Python's numbers
                named["values"] = args[0].tolist()
            arguments = {name: _described(value) for name, value in named.items()}
            self.calls.append(Call(func, arguments, _described(results), self.is_backward))
        return results


def _is_called_by_network() -> bool:
    """Torch's own backward functions have no Python code. They only undo what was checked."""
    frame, is_called = inspect.currentframe(), False
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name in ("__torch_function__", "__torch_dispatch__"):
            continue
        if module == _TRACER:
            break
        if module.startswith(_AWARE_OF_PADDING):
            return False
        if module.startswith(_OWN_NETWORKS) and not is_called:
            return False
        is_called |= module.partition(".")[0] != "torch" or module.startswith("torch.nn.modules.")
    return is_called


def _described(value: Any) -> Any:
    if isinstance(value, Tensor):
        return TracedTensor(tuple(value.shape))
    return [_described(item) for item in value] if isinstance(value, list | tuple) else value


def check_rows_stay_apart(trace: Trace, other: Trace) -> None:
    """Every capacity must differ between the two."""
    for call, twin in zip_longest(trace.calls, other.calls):
        if call is None or twin is None or call.operation != twin.operation:
            raise NotReplayableError("what it does depends on the number of points")
        name = call.operation.overloadpacket.__name__.removesuffix("_")
        arguments = {
            key: value if key in _SIZES else _compared(value, twin.arguments[key], name)
            for key, value in call.arguments.items()
        }
        results = list(_shapes(_compared(call.results, twin.results, name)))
        if not _keeps_rows_apart(name, call._replace(arguments=arguments, results=results)):
            raise NotReplayableError(f"its {name} works across points or clouds")


def _compared(value: Any, twin: Any, name: str) -> Any:
    """The value, with the padded axes of its tensors marked."""
    if (
        isinstance(value, TracedTensor)
        and isinstance(twin, TracedTensor)
        and len(value.sizes) == len(twin.sizes)
    ):
        axes = enumerate(zip(value.sizes, twin.sizes, strict=True))
        return TracedTensor(value.sizes, frozenset(axis for axis, (a, b) in axes if a != b))
    if isinstance(value, list) and isinstance(twin, list) and len(value) == len(twin):
        return [_compared(a, b, name) for a, b in zip(value, twin, strict=True)]
    if repr(value) != repr(twin):  # as text, so that NaN equals itself
        raise NotReplayableError(f"its {name} takes a value that depends on the number of points")
    return value


def _shapes(value: Any) -> Iterator[TracedTensor]:
    if isinstance(value, TracedTensor):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _shapes(item)


def _keeps_rows_apart(name: str, call: Call) -> bool:
    """Whether no true row of a result can depend on padding. An unknown operation may mix them."""
    given, results = call.arguments, call.results
    inputs = list(_shapes(list(given.values())))
    if not any(shape.padded for shape in inputs + results):
        return True
    if call.operation.namespace != "aten":
        return False
    if name in _ELEMENTWISE | _NORMS or torch.Tag.pointwise in call.operation.tags:
        return True
    if call.is_backward and name in ("sum", "mm"):  # to which padding adds gradients of zero
        return True
    if not inputs or not results or not results[0].padded:
        return False
    first, out = inputs[0], results[0]
    if name in ("view", "_unsafe_view"):  # the true rows must stay in front
        return len(first.padded) == len(out.padded) == 1 and _outer(first) == _outer(out)
    if name in _PRODUCTS:
        return not _is_padded(given[_PRODUCTS[name]], [-1])
    if name in ("index", "index_put"):
        axes = [axis for axis, index in enumerate(given["indices"]) if index is not None]
        by_row = any(index.padded for index in _shapes(given["indices"]))
        return name == "index" if by_row else not _is_padded(first, axes)
    if name in ("index_select", "gather") and given["index"].padded:
        return True
    if name == "embedding":
        return bool(given["indices"].padded) and not given["scale_grad_by_freq"]
    if name == "repeat":
        pairs = zip_longest(first.sizes[::-1], given["repeats"][::-1], fillvalue=1)
        return not _is_padded(out, [-1 - i for i, sizes in enumerate(pairs) if 1 not in sizes])
    if name == "constant_pad_nd":
        return not _is_padded(out, [-1 - i // 2 for i, size in enumerate(given["pad"]) if size])
    if name == "slice" and not given["start"] and given["step"] == 1:
        return (given["end"] or 0) > 2**62 or not _is_padded(first, [given["dim"]])
    if name in _BATCH_NORMS:
        return not given["training"]
    if name == "convolution" and {*given["weight"].sizes[2:], *given["stride"]} == {1}:
        return not any(given["padding"]) and not given["weight"].padded
    if name in ("convolution", "native_group_norm") or name.startswith("_scaled_dot_product"):
        return all(shape.padded <= {0} for shape in inputs)  # only the batch is padded
    # Most other operations name the axes along which they work. `renorm` names the one it keeps.
    axes = given.get("dim", given.get("dims", []))
    if axes in (None, []) or name == "renorm":
        return False
    return not any(
        _is_padded(shape, axes if isinstance(axes, list) else [axes]) for shape in inputs
    )


def _is_padded(shape: TracedTensor, axes: list[int]) -> bool:
    return bool(shape.padded) and any(axis % len(shape.sizes) in shape.padded for axis in axes)


def _outer(shape: TracedTensor) -> int:
    """How many times the padded axis repeats in memory."""
    return math.prod(shape.sizes[: min(shape.padded)])
