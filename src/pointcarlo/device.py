"""Choosing the device to run on."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch

from pointcarlo.ops import bounding_boxes
from pointcarlo.progress import log

Device = str | torch.device | None

_OLDEST_CAPABILITY = (7, 0)


def pick_device(device: Device) -> torch.device:
    """Checks a device. For None, it picks the GPU if the kernels can run on it."""
    if device is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if obstacle := _obstacle(torch.device("cuda")):
            log.warning("the GPU is not used, since %s", obstacle)
        return torch.device("cpu" if obstacle else "cuda")
    check_device(device)
    if str(device) != "cpu" and (obstacle := _obstacle(torch.device(device))):
        raise ValueError(f"device {device} cannot be used, since {obstacle}")
    return torch.device(device)


def check_device(device: Device) -> None:
    """Makes those of `pick_device`'s checks that take no time."""
    if device is None or str(device) == "cpu":
        return
    if not re.fullmatch(r"cuda(:\d{1,2})?", str(device)):
        raise ValueError(f"device must be cpu, cuda or cuda:N, not {str(device)!r}")
    if int(str(device).partition(":")[2] or 0) >= (gpus := torch.cuda.device_count()):
        raise ValueError(f"device {device} is not available: PyTorch finds {gpus} GPUs; use cpu")


def _obstacle(device: torch.device) -> str | None:
    """Returns why our kernels cannot run on a GPU, if they cannot."""
    rank = int(os.environ.get("LOCAL_RANK", "0"))
    if device.index is None and 0 < rank < torch.cuda.device_count():
        device = torch.device("cuda", rank)  # under torchrun, the first GPU is another process's
    if find_spec("triton") is None:
        return "Triton is not installed; it comes with torch's CUDA builds for Linux"
    try:
        if (capability := torch.cuda.get_device_capability(device)) < _OLDEST_CAPABILITY:
            return "the card is too old for Triton: its compute capability is {}.{}".format(
                *capability
            )
        _try_a_kernel(device)
    except Exception as error:  # such as a compiler without Python's headers
        # A compiler is looked for only now, since Triton needs none once its cache is filled.
        if not any(map(shutil.which, [cc] if (cc := os.environ.get("CC")) else ["gcc", "clang"])):
            return "Triton needs a C compiler, and none is found; install gcc, or set CC"
        return f"a first kernel failed on it: {str(error).strip().partition(chr(10))[0][:300]}"
    return None


@cache
def _try_a_kernel(device: torch.device) -> None:
    bounding_boxes(torch.zeros(1, 3, dtype=torch.float32, device=device))


@contextmanager
def float32_by_default() -> Iterator[None]:
    """Training makes its networks and batches in float32, whatever the caller's program prefers."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})"
