"""The processes that train one model together. There is one, unless `torchrun` started more."""

import gc
import importlib
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import psutil
import torch
import torch.distributed as distributed
from torch import nn

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process validates and writes."""
        return self.rank == 0

    def wrap_ddp(self, network: nn.Module, *, may_skip: bool) -> nn.Module:
        """Returns a network whose gradients are averaged over the processes.

        With `may_skip`, its forward pass need not use every parameter.
        """
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=may_skip)

    def sums(self, *values: float) -> list[float]:
        """Returns the sum of each value over the processes."""
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(totals)
        return totals.tolist()

    def gathered(self, value: Value) -> list[Value]:
        """Returns each process's value, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def check_same(self, value: object, complaint: str) -> None:
        """Raises a ValueError in every process, unless they all give the same value."""
        if any(other != value for other in self.gathered(value)):
            raise ValueError(complaint)

    def wait(self) -> None:
        """Returns once every process has called it."""
        self.sums(0)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def joined_world(device: torch.device) -> Iterator[World]:
    """Joins the other processes that `torchrun` started, if there are any."""
    if "MASTER_ADDR" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield World(device)
        return
    if device.type == "cuda":
        local_rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if device.index is not None or local_rank >= gpus:
            raise ValueError(
                f"each process needs a GPU of its own, and this machine has {gpus}: start at most "
                "that many, and give --device no number"
            )
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
    is_ours = not distributed.is_initialized()
    if is_ours:
        # The optimiser imports this later. Its default arguments would then keep the process group
        # alive, and the group's threads can abort a process that is exiting.
        importlib.import_module("torch.distributed.nn")
        if device.type == "cpu" and (interface := interface_for_gloo()):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, distributed.get_rank(), distributed.get_world_size())
    except RuntimeError as error:
        # Gloo's errors have no class of their own.
        if not isinstance(error, distributed.DistError) and "gloo/transport" not in str(error):
            raise
        cause = str(error).strip().partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise ConnectionError(
            f"lost contact with another process of this run ({cause}); look at the other "
            "processes' errors, and start them all again with --resume"
        ) from error
    finally:
        if is_ours:
            _leave_group(sys.exception())


def _leave_group(error: BaseException | None) -> None:
    """Frees the wrapped network first, which the frames of an error may still refer to.

    If that network outlived the group, it would wait for Gloo's threads while it holds the GIL,
    and they would wait for the GIL.
    """
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()
    distributed.destroy_process_group()


def interface_for_gloo() -> str | None:
    """Returns a network interface, if the one that Gloo would choose cannot reach other machines.

    Gloo listens at the address of the machine's name, which Debian and Ubuntu map to loopback.
    This takes the first other interface instead.
    """
    size = os.environ["WORLD_SIZE"]
    if os.environ.get("LOCAL_WORLD_SIZE", size) == size:
        return None
    with suppress(OSError):
        if not socket.gethostbyname(socket.gethostname()).startswith("127."):
            return None
    for name, addresses in psutil.net_if_addrs().items():
        if any(a.family == socket.AF_INET and not a.address.startswith("127.") for a in addresses):
            return name
    return None
