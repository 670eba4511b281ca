"""The processes that train one model together: one, or those that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as distributed
from torch import nn


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process alone validates and writes."""
        return self.rank == 0

    def wrap_ddp(self, network: nn.Module, *, may_skip: bool) -> nn.Module:
        """Averages the network's gradients over the processes. It `may_skip` parameters."""
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=may_skip)

    def sums(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(totals)
        return totals.tolist()

    def gathered(self, numbers: list[int]) -> list[list[int]]:
        """Returns each process's numbers, in the order of the ranks."""
        lists = [list(numbers)] * self.size
        if self.size > 1:
            distributed.all_gather_object(lists, numbers)
        return lists

    def wait(self) -> None:
        self.sums(0)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def joined_world(device: torch.device) -> Iterator[World]:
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
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if is_ours:
            distributed.destroy_process_group()
