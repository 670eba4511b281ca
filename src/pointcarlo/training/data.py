"""What a run learns from, whatever its task."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import Batch
from pointcarlo.progress import Progress, silent
from pointcarlo.tasks import CLASSES, task_named
from pointcarlo.tasks.base import AnyScores, Loss
from pointcarlo.training.options import Options


@dataclass(frozen=True)
class DataRequest:
    """The files and the options that the data is prepared from.

    Attributes:
        start: The config of the model that is fine-tuned, or of the run that is resumed.
        is_resumed: Whether `start` is taken as it is. Otherwise the data decides the classes.
        validates: Whether data is held out where there are no validation files.
    """

    training: Sequence[Entry]
    validation: Sequence[Entry]
    options: Options
    start: Config | None = None
    is_resumed: bool = False
    progress: Progress = silent
    validates: bool = True


class TrainingData(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def options(self) -> Options:
        """The request's options, with those filled in that the data decides."""

    def class_counts(self) -> np.ndarray:
        """Returns how often each target occurs."""

    def summary(self) -> list[str]:
        """Returns lines about the data, for the user."""

    def batches(
        self, numbers: Iterator[int], device: torch.device, workers: int
    ) -> Iterable[Batch]:
        """A batch depends on its number, and not on those before it."""

    def validate(self, model: Model, device: torch.device) -> AnyScores: ...


def loss_for(data: TrainingData, device: torch.device) -> Loss:
    task = task_named(data.config.task)
    weights = _class_weights(data) if CLASSES in task.scopes else torch.empty(0)
    return task.loss(data.config, weights.to(device))


def _class_weights(data: TrainingData) -> Tensor:
    """Balanced ones are the paper's: the rarest class counts at most 4.3 times the commonest."""
    counts, chosen, config = data.class_counts(), data.options.class_weights, data.config
    weights = np.ones(len(counts))
    if isinstance(chosen, dict):
        codes = [*config.codes, *config.relabelling.sets()]
        if unknown := chosen.keys() - {*codes}:
            raise ValueError(f"class_weights names {min(unknown)}, which is not among {codes}")
        weights[[codes.index(code) for code in chosen]] = [*chosen.values()]
    elif chosen == "balanced":
        weights /= np.log(1.2 + counts / counts.sum())
    return torch.tensor(weights, dtype=torch.float32)


def check_not_input(label_field: str, inputs: Iterable[str]) -> None:
    if label_field in inputs:
        raise ValueError(f"field {label_field!r} holds the truth, so it cannot be an input")
