"""Choosing the device to run on."""

import re

import torch

Device = str | torch.device | None


def pick_device(device: Device) -> torch.device:
    """None gives the GPU where there is one."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", str(device)):
        raise ValueError(f"device must be cpu, cuda or cuda:N, not {str(device)!r}")
    gpus = torch.cuda.device_count()
    if str(device) != "cpu" and int(str(device).partition(":")[2] or 0) >= gpus:
        raise ValueError(f"device {device} is not available: PyTorch finds {gpus} GPUs; use cpu")
    return torch.device(device)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})"
