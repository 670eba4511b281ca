"""What the training loop needs to know of a task, and what the tasks share in setting it up."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch

from pointcarlo.checkpoint import Model
from pointcarlo.data._batch import Batch
from pointcarlo.inference._shape_scores import AnyScores
from pointcarlo.models._description import Description
from pointcarlo.models._inputs import InputField


class Problem(Protocol):
    @property
    def description(self) -> Description: ...

    def class_counts(self) -> np.ndarray:
        """For each output, how often it is the target. Empty where targets are directions."""

    def summary(self) -> list[str]:
        """Lines about the data, for the user."""

    def batches(self, numbers: Iterator[int], device: torch.device) -> Iterable[Batch]:
        """A batch depends on its number, and not on those before it."""

    def validate(self, model: Model, device: torch.device) -> AnyScores: ...


def balanced_weights(counts: np.ndarray) -> np.ndarray:
    """The paper's weights: the rarest class counts at most 4.3 times the commonest."""
    return 1 / np.log(1.2 + counts / counts.sum())


def scaled_fields(
    defaults: Mapping[str, float | None], tables: Sequence[np.ndarray], *, must_vary: bool
) -> list[InputField]:
    """Each field, a column of the tables, with its mean and standard deviation."""
    fields = []
    for column, (name, default) in enumerate(defaults.items()):
        values = np.concatenate([table[:, column] for table in tables], dtype=np.float64)
        values = values[np.isfinite(values)]
        mean, deviation = (values.mean(), values.std()) if len(values) else (0.0, 0.0)
        if must_vary and deviation == 0:
            raise ValueError(f"input field {name!r} is absent or the same for every training point")
        fields.append(InputField(name, float(mean), float(deviation), default))
    return fields


def check_not_input(label_field: str, inputs: Iterable[str]) -> None:
    if label_field in inputs:
        raise ValueError(f"field {label_field!r} holds the classes, so it cannot be an input")
