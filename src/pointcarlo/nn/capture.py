"""A network's forward and backward pass on padded inputs, as two CUDA graphs."""

import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pointcarlo.nn.trace import Trace, check_rows_stay_apart
from pointcarlo.ops.norm.api import padded_batch_norm
from pointcarlo.ops.runtime.padding import NotReplayableError, Padding, distinct, padded
from pointcarlo.structures import Clouds

Inputs = tuple[Tensor, Clouds, *tuple[Tensor, ...]]

_FEW_ROWS = 5  # for a run whose results do not matter


class PaddedCall:
    """The network on copies of the inputs, which have fixed sizes and stay in place.

    Args:
        capacities: for the points, the clouds, and then what the operators `record`.
    """

    def __init__(self, network: nn.Module, capacities: Sequence[int], like: Inputs) -> None:
        features, clouds, *extras = like
        self._network, self._capacities = network, capacities
        self._rows = capacities[0], distinct(capacities[1], capacities[:1])
        self._per_point = [_room(t, self._rows[0]) for t in (features, clouds.points, clouds.batch)]
        self._per_cloud = [_room(tensor, self._rows[1]) for tensor in extras]
        self._counts = [clouds.batch.new_zeros(1) for _ in self._rows]

    def load(self, inputs: Inputs) -> None:
        features, clouds, *extras = inputs
        given = features, clouds.points, clouds.batch, *extras
        for room, tensor in zip(self._per_point + self._per_cloud, given, strict=True):
            room[: tensor.shape[0]].copy_(tensor)
        self._true_rows = len(clouds), clouds.num_clouds
        for count, value in zip(self._counts, self._true_rows, strict=True):
            count.fill_(value)

    def __call__(self, state: dict[str, Tensor]) -> tuple[Tensor, Padding]:
        """With these parameters and buffers in the place of the network's own."""
        padding, used = Padding(self._capacities), dict(state)
        for count in self._counts:
            padding.reserve_rows(count)
        features, points, batch = _filled_up(self._per_point, self._counts[0])
        extras = _filled_up(self._per_cloud, self._counts[1])
        inputs = features, Clouds._unmeasured(points, batch, self._rows[1]), *extras
        with padded(padding), _SkippingPadding():
            outputs = torch.func.functional_call(self._network, used, inputs)
        if not (isinstance(outputs, Tensor) and outputs.ndim and len(outputs) in self._rows):
            raise NotReplayableError("it does not return one row for each point or cloud")
        if replaced := [name for name in state if used[name] is not state[name]]:
            raise NotReplayableError(f"it replaces its {replaced[0]}")
        return outputs, padding

    def true_part(self, outputs: Tensor) -> Tensor:
        return outputs[: self._true_rows[self._rows.index(outputs.shape[0])]]


def _first_points(inputs: Inputs, count: int) -> Inputs:
    features, clouds, *extras = inputs
    return features[:count], clouds._with(clouds.points[:count], clouds.batch[:count]), *extras


def _room(like: Tensor, rows: int) -> Tensor:
    return like.new_empty(rows, *like.shape[1:])


def _filled_up(tensors: Sequence[Tensor], count: Tensor) -> list[Tensor]:
    """The last true row repeats, so that the padding is finite and lies within the boxes."""
    if not tensors:
        return []
    rows = torch.arange(len(tensors[0]), device=count.device).minimum(count - 1)
    return [tensor.index_select(0, rows) for tensor in tensors]


class _SkippingPadding(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.batch_norm:
            if (result := padded_batch_norm(*args, **kwargs)) is not None:
                return result
        elif func in (torch.repeat_interleave, Tensor.repeat_interleave) and kwargs:
            # With an `output_size` that counts padded pairs, it would abort the GPU.
            raise NotReplayableError("it computes a value for each pair")
        return func(*args, **kwargs or {})


def trial_state(network: nn.Module) -> dict[str, Tensor]:
    """For a run that leaves the network as it was."""
    return _leaves(network) | {name: buffer.clone() for name, buffer in network.named_buffers()}


def _leaves(network: nn.Module) -> dict[str, Tensor]:
    """The parameters' memory, without their hooks and their ties to another stream."""
    named = network.named_parameters()
    return {name: weight.detach().requires_grad_(weight.requires_grad) for name, weight in named}


class Capture:
    """Replays a `PaddedCall`. It holds all the memory that the graphs use."""

    def __init__(self, network: nn.Module, capacities: Sequence[int], inputs: Inputs) -> None:
        device = inputs[0].device
        self._device, on_gpu = device, device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )
        self._waiting: Callable[[], object] = lambda: None
        # Capacities are multiples of 8, so these all differ from them.
        others = [_FEW_ROWS, capacities[1] + 1, *[_FEW_ROWS] * len(capacities[2:])]
        small = self._warm_up(network, others, _first_points(inputs, _FEW_ROWS))
        check_rows_stay_apart(self._warm_up(network, capacities, inputs), small)
        # The outputs' gradients were zero. Only a division by zero or the like can make them NaN.
        if self._grads and torch.stack(torch._foreach_norm(self._grads)).isnan().any():
            raise NotReplayableError("its gradients are not finite when the points are padded")
        self._use(_leaves(network) | {n: b.detach() for n, b in network.named_buffers()}, network)
        self._replay_forward, self._replay_backward = _graphs(device, self._forward, self._backward)
        learnt = (weight for weight in network.parameters() if weight.requires_grad)
        self._parameters = list(compress(learnt, self._is_used))

    def _warm_up(self, network: nn.Module, capacities: Sequence[int], inputs: Inputs) -> Trace:
        """Runs both passes without a graph, and leaves the network as it was."""
        self._call = PaddedCall(network, capacities, inputs)
        self._call.load(inputs)
        self._grad_outputs: Tensor | None = None
        self._use(trial_state(network), network)
        # A checkpointed part runs again in the backward pass, and then on the real buffers.
        buffers = [buffer.data for buffer in network.buffers()]
        earlier, trace = [buffer.clone() for buffer in buffers], Trace()
        try:
            with _warming_up(self._device), trace:
                self._forward()
                trace.is_backward = True
                self._backward()
        finally:
            _copy(buffers, earlier)
        return trace

    def _use(self, state: dict[str, Tensor], network: nn.Module) -> None:
        self._state = state
        self._buffers = [state[name] for name, _ in network.named_buffers()]
        self._earlier = [torch.empty_like(buffer) for buffer in self._buffers]

    def _forward(self) -> None:
        _copy(self._earlier, self._buffers)
        device = self._device.type
        # Autocast's cache would lend the graph a cast of the weights as they are now.
        settings = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        with torch.autocast(device, *settings, cache_enabled=False):
            self._outputs, self._padding = self._call(self._state)
        self._sizes = self._padding.sizes()

    def _backward(self) -> None:
        if self._grad_outputs is None:
            self._grad_outputs = torch.zeros_like(self._outputs)
        leaves = [tensor for tensor in self._state.values() if tensor.requires_grad]
        with (
            padded(self._padding),
            torch.autograd.set_multithreading_enabled(False),
            torch.autocast(self._outputs.device.type, enabled=False),
        ):
            grads = torch.autograd.grad(
                self._outputs, leaves, self._grad_outputs, allow_unused=True
            )
        self._is_used = [grad is not None for grad in grads]
        self._grads = [grad.contiguous() for grad in grads if grad is not None]
        self._outputs = self._outputs.detach()

    @property
    def is_busy(self) -> bool:
        """Whether a backward pass may still ask for what the last forward pass has left."""
        return self._waiting() is not None

    def start(self, inputs: Inputs) -> None:
        self._call.load(inputs)
        self._draws = self._generator.get_state()
        self._replay_forward()

    def fits(self) -> bool:
        """Waits for the GPU."""
        return self._padding.fits(self._sizes.tolist())

    def undo(self) -> None:
        _copy(self._buffers, self._earlier)
        self._generator.set_state(self._draws)

    def result(self) -> Tensor:
        return _Replayed.apply(self, *self._parameters)


class _Replayed(torch.autograd.Function):
    """Hands out copies, which the next replay does not overwrite."""

    @staticmethod
    def forward(ctx: Any, capture: Capture, *parameters: Tensor) -> Tensor:
        ctx.turn = turn = _Turn(capture)
        capture._waiting = weakref.ref(turn)
        return capture._call.true_part(capture._outputs).clone()

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple:
        if ctx.turn is None or torch.is_grad_enabled():
            raise RuntimeError(
                "Graphed gives first derivatives, once for each call; for retain_graph or "
                "create_graph, call its network"
            )
        capture, ctx.turn = ctx.turn.capture, None
        capture._grad_outputs.zero_()[: len(grad_outputs)].copy_(grad_outputs)
        capture._replay_backward()
        return None, *torch._foreach_mul(capture._grads, 1)


class _Turn:
    """Lives from a forward pass until its backward pass, or until its result is dropped."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """A launch for each type. A list of mixed types would take one for each tensor."""
    for dtype in dict.fromkeys(tensor.dtype for tensor in targets):
        to, of = ([t for t in side if t.dtype == dtype] for side in (targets, sources))
        torch._foreach_copy_(to, of)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)


@contextmanager
def refusing_waits() -> Iterator[None]:
    """A wait within a capture would leave torch's state broken, so it must be found before."""
    earlier = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise NotReplayableError("it waits for the GPU") from error
    finally:
        torch.cuda.set_sync_debug_mode(earlier)


@contextmanager
def _warming_up(device: torch.device) -> Iterator[None]:
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(_stream(device)), refusing_waits():
            yield
    finally:
        torch.cuda.synchronize(device)


def _graphs(device: torch.device, *passes: Callable[[], None]) -> list[Callable[[], None]]:
    pool, graphs = torch.cuda.graph_pool_handle(), [torch.cuda.CUDAGraph() for _ in passes]
    for graph, run in zip(graphs, passes, strict=True):
        # Other threads go on pinning batches meanwhile.
        with torch.cuda.graph(graph, pool, _stream(device), "thread_local"):
            run()
    return [graph.replay for graph in graphs]
