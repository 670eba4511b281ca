"""A run's curves as TensorBoard events."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise ImportError("TensorBoard is not installed: pip install tensorboard")


def write_events(folder: Path, entries: Sequence[dict[str, Any]]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:
        for entry in entries:
            if entry["steps"]:
                writer.add_scalar("training/loss", entry["loss"], entry["steps"])
            for name, value in entry["validation"].items():
                if isinstance(value, float):
                    writer.add_scalar(f"validation/{name}", value, entry["steps"])
