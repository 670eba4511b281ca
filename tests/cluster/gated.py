"""A user's network, with which a test can stop a host at a known place.

If the file `gates/HOST.PLACE` exists, that host waits at that place until the file is gone.
"""

import atexit
import os
import socket
import time
from pathlib import Path

import torch

import pointcarlo as pc


def gate(place):
    closed = Path("gates", f"{socket.gethostname()}.{place}")
    if closed.exists():
        Path(f"{closed}.reached").touch()
    while closed.exists():
        time.sleep(0.05)


def gated_fsync(file, fsync=os.fsync):
    gate("writing")
    fsync(file)


@atexit.register
def report_gloo_threads():
    """Now and then, they would abort the process as it exits."""
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        print("Gloo is still running")


@pc.models.register
class Gated(torch.nn.Linear):
    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, features, clouds):
        if self.training:
            self.steps += 1
            gate(f"step{self.steps}")
        else:
            os.fsync = gated_fsync
            gate("labelling")
        return super().forward(features)
