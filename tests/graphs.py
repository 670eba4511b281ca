"""Lets `Graphed` work without a GPU: a replay is then one more padded run, in the interpreter."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

from torch.overrides import TorchFunctionMode

from pointcarlo.nn import capture, graphed
from pointcarlo.ops.runtime.padding import NotReplayableError
from tests.support import using

WAITS = {"item", "tolist", "nonzero", "unique_consecutive", "__bool__", "__int__", "__float__"}


class RefusingWaits(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in WAITS:
            raise NotReplayableError("it waits for the GPU")
        return func(*args, **kwargs or {})


@contextmanager
def with_graphs():
    """Yields the device."""
    with using("gpu") as device, ExitStack() as stack:
        if device.type == "cpu":
            for module, name, value in [
                (graphed, "_has_graphs", lambda _: True),
                (capture, "refusing_waits", RefusingWaits),
                (capture, "_warming_up", lambda _: nullcontext()),
                (capture, "_graphs", lambda _, *passes: passes),
            ]:
                stack.enter_context(mock.patch.object(module, name, value))
        yield device
