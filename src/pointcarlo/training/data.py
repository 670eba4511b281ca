"""What a run learns from, whatever its task."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.model_file.inputs import InputField
from pointcarlo.models.batch import Batch
from pointcarlo.progress import Progress, silent
from pointcarlo.tasks import CLASSES, task_named
from pointcarlo.tasks.base import AnyScores, Loss, needs_float64
from pointcarlo.training.options import Options


@dataclass(frozen=True)
class DataRequest:
    """The files and the options that the data is prepared from.

    Attributes:
        start: The config of the model that is fine-tuned, or of the run that is resumed.
        is_resumed: Whether `start` is taken as it is. Otherwise the data decides the classes.
        for_own_loop: Nothing is then held out, and the files need no labels.
        carried: Further fields that the crops carry unchanged.
        origins: What is subtracted from some of a new model's input fields as they are read.
    """

    training: Sequence[Entry]
    validation: Sequence[Entry]
    options: Options
    start: Config | None = None
    is_resumed: bool = False
    progress: Progress = silent
    for_own_loop: bool = False
    carried: tuple[str, ...] = ()
    origins: Mapping[str, float] = field(default_factory=dict)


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
            raise ValueError(
                f"class_weights names {min(unknown)}, which is not among the classes {codes}"
            )
        weights[[codes.index(code) for code in chosen]] = [*chosen.values()]
    elif chosen == "balanced":
        weights /= np.log(1.2 + counts / counts.sum())
    return torch.tensor(weights, dtype=torch.float32)


def check_not_input(label_field: str, inputs: Iterable[str]) -> None:
    if label_field in inputs:
        raise ValueError(f"field {label_field!r} holds the truth, so it cannot be an input")


def scaled_fields(
    defaults: Mapping[str, float | None], origins: Mapping[str, float], tables: Sequence[np.ndarray]
) -> list[InputField]:
    """Returns each field, which is a column of the tables, with its mean and deviation."""
    scaled = []
    for column, (name, default) in enumerate(defaults.items()):
        values = np.concatenate([table[:, column] for table in tables], dtype=np.float64)
        values = values[np.isfinite(values)]
        mean, deviation = (values.mean(), values.std()) if len(values) else (0.0, 0.0)
        scaled.append(
            InputField(name, float(mean), float(deviation), default, origins.get(name, 0.0))
        )
    return scaled


def origins_for(fields: Sequence[InputField]) -> dict[str, float]:
    """Returns the mean of each field whose detail float32 has lost, as that of a GPS time."""
    lossy = (
        f for f in fields if f.default is None and f.offset and needs_float64(f.offset, f.scale)
    )
    return {each.name: each.offset for each in lossy}


def check_varies(fields: Sequence[InputField]) -> None:
    for each in fields:
        if not each.scale:
            raise ValueError(f"input field {each.name!r} is absent or the same for every point")
