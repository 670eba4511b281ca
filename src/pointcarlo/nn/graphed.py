import pickle
import random
import warnings
from contextlib import AbstractContextManager, ExitStack
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointcarlo import checks as check
from pointcarlo.interop import outside_graphs
from pointcarlo.nn import capture
from pointcarlo.nn.capture import Capture, Inputs, PaddedCall, trial_state
from pointcarlo.ops.runtime import transforms
from pointcarlo.ops.runtime.padding import NotReplayableError, recording
from pointcarlo.structures import Clouds

_SPARE_SHARE, _MULTIPLE = 0.1, 16
_MOST_DIFFERENCE = 0.01  # of outputs in float32 or TF32
_OF_ANY_MODULE = frozenset(vars(nn.Module()))
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Graphed(nn.Module):
    """Trains a network from CUDA graphs, sampling and searches included, on batches of any size.

    It is called as the network is, with `(features, clouds)` and any further tensors that have a
    row for each cloud, and gives the same outputs, gradients and batch-norm statistics, within
    rounding. Points and pairs are padded to capacities, which grow when a batch exceeds them.
    In eval mode, without gradients and on the CPU, it just calls the network.

    The network's Python code runs only while it is captured, so it must do the same for every
    batch. It may use `Hierarchy`, `radius_search`, `poisson_sample`, `voxelize`, kernel maps, the
    convolutions, `aggregate`, `sparse_pool`, batch norm, and whatever works on each row alone.
    Another network runs eagerly, with a warning.

    Attributes:
        network: the module that was given. Save this one, and not the wrapper.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        check.instance("network", network, nn.Module)
        self.network, self.training = network, network.training
        self._capacities: list[int] = []
        self._capture: Capture | None = None
        self._captured_for: tuple[list[Any], list[Any]] = [], []
        self._is_refused = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_capture": None, "_captured_for": ([], [])}

    @outside_graphs
    def forward(self, features: Tensor, clouds: Clouds, *per_cloud: Tensor) -> Tensor:
        inputs: Inputs = (features, clouds, *per_cloud)
        capture = self._replayed(inputs) if self._may_replay(inputs) else None
        return capture.result() if capture else self.network(*inputs)

    def _may_replay(self, inputs: Inputs) -> bool:
        """The network itself names what is wrong with an input."""
        features, clouds, *per_cloud = inputs
        if self._is_refused or not (self.network.training and torch.is_grad_enabled()):
            return False
        if not (isinstance(clouds, Clouds) and len(clouds) and _has_graphs(clouds.points.device)):
            return False
        sides = [(features, len(clouds)), *((tensor, clouds.num_clouds) for tensor in per_cloud)]
        for tensor, rows in sides:
            if not isinstance(tensor, Tensor) or tensor.shape[:1] != (rows,):
                return self._refuse("an input lacks one row for each point or cloud")
            if tensor.device != clouds.points.device:
                return self._refuse("its inputs are on several devices")
            if tensor.requires_grad or clouds.points.requires_grad:
                return self._refuse("an input needs a gradient")
        return not (transforms.active() or (self._capture and self._capture.is_busy))

    def _refuse(self, reason: str) -> bool:
        self._is_refused, self._capture = True, None
        name = type(self.network).__name__
        warnings.warn(f"{name} runs eagerly, without CUDA graphs: {reason}", stacklevel=2)
        return False

    def _replayed(self, inputs: Inputs) -> Capture | None:
        """The capture after a forward pass that was right, or None."""
        clouds = inputs[1]
        is_full = _exceeds([len(clouds), clouds.num_clouds], self._capacities[:2])
        if is_full or _kind(inputs) != self._captured_for[0]:
            self._capture = None
        if self._capture:
            self._capture.start(inputs)
            # Looking at the network takes a while, which the GPU can use.
            is_current = _setup(self.network) == self._captured_for[1]
            if is_current and self._capture.fits():
                return self._capture
            self._capture.undo()
            self._capture = self._capture if is_current else None
        with _same_draws_after(clouds.points.device):
            if _exceeds(sizes := _measured(self.network, inputs), self._capacities):
                self._capture = None  # frees its memory first
                earlier = self._capacities if len(self._capacities) == len(sizes) else sizes
                self._capacities[:] = map(max, map(_with_room, sizes), earlier)
            if self._capture or not self._try_capture(inputs, sizes):
                return None
        assert self._capture
        self._capture.start(inputs)
        if self._capture.fits():
            return self._capture
        self._capture.undo()
        return None

    def _try_capture(self, inputs: Inputs, sizes: list[int]) -> bool:
        made_for, device = (_kind(inputs), _setup(self.network)), inputs[0].device
        draws = _host_draws(device)
        try:
            if any(getattr(module, hooks) for module in self.network.modules() for hooks in _HOOKS):
                raise NotReplayableError("it has hooks")
            if made_for != self._captured_for:
                _check_padding_is_ignored(self.network, sizes, inputs)
            self._capture = Capture(self.network, self._capacities, inputs)
            if _setup(self.network) != made_for[1]:
                raise NotReplayableError("it changes its own attributes")
            if _host_draws(device) != draws:
                raise NotReplayableError("it draws random numbers on the host")
        except Exception as error:  # the same call has just worked eagerly
            return self._refuse(str(error).partition("\n")[0])
        self._captured_for = made_for
        return True


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def _measured(network: nn.Module, inputs: Inputs) -> list[int]:
    """By an eager run, which also raises what the network has to say about the input."""
    with recording() as recorded, torch.no_grad():
        torch.func.functional_call(network, trial_state(network), inputs)
    return [len(inputs[1]), inputs[1].num_clouds, *recorded]


def _exceeds(sizes: list[int], capacities: list[int]) -> bool:
    return len(sizes) != len(capacities) or any(map(int.__gt__, sizes, capacities))


def _with_room(size: int) -> int:
    wanted = round(size * (1 + _SPARE_SHARE))
    return wanted + -wanted % _MULTIPLE


def _same_draws_after(device: torch.device) -> AbstractContextManager[None]:
    """Dropout in a step must not depend on whether that step was the one to capture."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _host_draws(device: torch.device) -> list[Any]:
    """The states of the generators whose draws a graph would repeat for ever."""
    of_torch = torch.get_rng_state().numpy().tobytes() if device.type == "cuda" else None
    return [random.getstate(), pickle.dumps(np.random.get_state()), of_torch]


def _kind(inputs: Inputs) -> list[Any]:
    """What a capture takes for granted of the inputs, and of torch's settings."""
    tensors, device = [inputs[0], inputs[1].points, *inputs[2:]], inputs[0].device
    autocast = torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
    precision = torch.backends.cuda.matmul.fp32_precision
    return [device, autocast, precision, *((t.dtype, t.shape[1:]) for t in tensors)]


def _setup(network: nn.Module) -> list[Any]:
    """What it takes for granted of the network: its parts, their settings, and their memory."""
    facts: list[Any] = []
    for module in network.modules():
        own = vars(module)
        facts += id(module), *(len(own[hooks]) for hooks in _HOOKS)
        facts += [_setting(value) for name, value in own.items() if name not in _OF_ANY_MODULE]
        facts.append(module.training)
        tensors = chain(module._parameters.values(), module._buffers.values())
        facts += [(id(t), t.data_ptr(), t.requires_grad) for t in tensors if t is not None]
    return facts


def _setting(value: Any) -> Any:
    """What can be told of an attribute without waiting for the GPU."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor):  # a graph reads the GPU's memory anew, but not the host's
        is_read_once = value.is_cpu and not value.is_inference()
        return id(value), value.data_ptr(), value._version if is_read_once else None
    if isinstance(value, list | tuple):
        return [_setting(item) for item in value]
    if isinstance(value, dict):
        return [(key, _setting(item)) for key, item in value.items()]
    return id(value)


def _check_padding_is_ignored(network: nn.Module, sizes: list[int], inputs: Inputs) -> None:
    """Compares outputs, because a `Trace` cannot see into kernels of a user's own."""
    device, results = inputs[0].device, []
    # What dropout draws depends on the number of rows.
    drawing = [m for m in network.modules() if m.training and "Dropout" in type(m).__name__]
    with ExitStack() as stack, torch.no_grad(), torch.autocast(device.type, enabled=False):
        for module in drawing:
            module.training = False
            stack.callback(setattr, module, "training", True)
        for factor in (1, 2):
            call = PaddedCall(network, [factor * size for size in sizes], inputs)
            call.load(inputs)
            with _same_draws_after(device), capture.refusing_waits():
                outputs, padding = call(trial_state(network))
            results.append(call.true_part(outputs))
    exact, padded = (result.double() for result in results)
    allowed = max(_MOST_DIFFERENCE, 10 * torch.finfo(results[0].dtype).eps)
    if padding.fits(padding.sizes().tolist()) and (padded - exact).norm() > allowed * exact.norm():
        raise NotReplayableError("its outputs change when the points are padded")
