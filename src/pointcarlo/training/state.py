"""All that a run must remember to go on, and the checkpoint file that holds it."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from pointcarlo.model_file import Model
from pointcarlo.model_file.checksummed import ChecksummedFormat
from pointcarlo.models.registry import blaming_network

_FORMAT = ChecksummedFormat("checkpoint", "pointcarlo_checkpoint_format", 1, "state")


@dataclass
class Position:
    """Random draws follow from the seed and the step, so no generator's state is here."""

    steps: int = 0
    seconds: float = 0.0
    points: int = 0
    loss_sum: float = 0.0
    """Since the last validation."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """One entry for each validation."""
    capacities: list[list[int]] = field(default_factory=list)
    """Of each process's CUDA graphs. Rounding depends on them, so a resumed run needs the same."""

    def mean_loss(self) -> float:
        return self.loss_sum / (self.steps - (self.history[-1]["steps"] if self.history else 0))

    def add_validation(self, scores: dict[str, Any]) -> None:
        totals = {"steps": self.steps, "seconds": self.seconds, "points": self.points}
        self.history.append({**totals, "loss": self.mean_loss(), "validation": scores})
        self.loss_sum = 0.0


@dataclass
class State:
    model: Model
    optimizer: torch.optim.Optimizer
    fingerprint: str
    """Of the data and the model's config."""
    position: Position = field(default_factory=Position)

    def __post_init__(self) -> None:
        # A network may hold infinities on purpose, as in a mask.
        self._watched = [key for key, t in self._tensors().items() if t.isfinite().all()]

    def is_finite(self) -> bool:
        tensors = self._tensors()
        return bool(torch.stack([tensors[key].isfinite().all() for key in self._watched]).all())

    def _tensors(self) -> dict[str, torch.Tensor]:
        return self.model.network.state_dict()

    def save(self, path: Path) -> None:
        tensors = {f"network/{name}": t for name, t in self._tensors().items()}
        for number, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": tensor for name, tensor in moments.items()}
        text = json.dumps({"fingerprint": self.fingerprint, "position": asdict(self.position)})
        _FORMAT.write(path, text, tensors)

    def restore(self, path: Path) -> None:
        text, tensors = _FORMAT.read(path)
        stored = json.loads(text)
        if stored["fingerprint"] != self.fingerprint:
            raise ValueError(
                f"{path.parent}: the run was started on other data or from another model; put "
                "those back, or fine-tune with --start-from and a new --out"
            )
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        weights = groups.pop("network")
        moments = {int(number): group for number, group in groups.items()}
        with blaming_network(self.model._config.network, "has changed since the run was started"):
            self.model.network.load_state_dict(weights)
            self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.position = Position(**stored["position"])
