"""All that a run must remember to go on, and the checkpoint file that holds it."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from pointcarlo.model_file import Model
from pointcarlo.model_file.checksummed import ChecksummedFormat
from pointcarlo.models.registry import wrap_network_errors

_FORMAT = ChecksummedFormat("checkpoint", "pointcarlo_checkpoint_format", 2, "state")


@dataclass
class TrainerState:
    """Random draws follow from the seed and the step, so no generator's state is here."""

    steps: int = 0
    seconds: float = 0.0
    points: int = 0
    loss_sum: float = 0.0
    """The sum of the losses since the last validation."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """It has one entry for each validation."""
    capacities: list[list[int]] = field(default_factory=list)
    """The sizes of each process's CUDA graphs. A resumed run needs them to round alike."""

    def mean_loss(self) -> float:
        return self.loss_sum / (self.steps - (self.history[-1]["steps"] if self.history else 0))

    def add_validation(self, scores: dict[str, Any]) -> None:
        totals = {"steps": self.steps, "seconds": self.seconds, "points": self.points}
        loss = self.mean_loss() if self.steps else None
        self.history.append({**totals, "loss": loss, "validation": scores})
        self.loss_sum = 0.0


@dataclass
class Checkpoint:
    model: Model
    optimizer: torch.optim.Optimizer
    data: str
    """A digest of the files that the run learns from."""
    position: TrainerState = field(default_factory=TrainerState)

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
        state = {"config": self.model._config.as_dict(), "data": self.data}
        _FORMAT.write(path, json.dumps(state | {"position": asdict(self.position)}), tensors)

    def restore(self, path: Path) -> None:
        text, tensors, *_ = _FORMAT.read(path)
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        weights = groups.pop("network")
        moments = {int(number): group for number, group in groups.items()}
        with wrap_network_errors(
            self.model._config.network, "has changed since the run was started"
        ):
            self.model.network.load_state_dict(weights)
            self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.position = TrainerState(**json.loads(text)["position"])


def read_state(path: Path) -> dict[str, Any]:
    """Returns all that a checkpoint holds beside its tensors."""
    return json.loads(_FORMAT.read(path).text)
