"""What a task is: its targets, loss, decoding and metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import IGNORED

Loss = Callable[[Tensor, Tensor], Tensor]
Table = list[list[str]]


class AnyScores(Protocol):
    def _as_json(self) -> dict[str, Any]: ...


class Metric(NamedTuple):
    """The one figure by which a task's models are ranked."""

    key: str
    """The figure's name among the scores."""
    label: str
    is_error: bool = False
    format: str = ".1f"

    def shown(self, scores: Mapping[str, Any]) -> float:
        """Returns the figure in the label's unit."""
        return scores[self.key] * (1 if self.is_error else 100)

    def text(self, scores: Mapping[str, Any]) -> str:
        return f"{self.label} {self.shown(scores):{self.format}}"

    def score(self, scores: Mapping[str, Any]) -> float:
        """Returns the figure with the sign that makes higher better."""
        return -scores[self.key] if self.is_error else scores[self.key]


class Task(ABC):
    """A task's module makes one instance.

    Attributes:
        networks: Those of our networks that suit it, each with its further arguments. The first
            is the default.
        scopes: Which options and steps apply to it.
        defaults: The training options' defaults, where they differ from the usual ones.
        batch_points: The default on a CPU and on a GPU.
        columns: The results that it gives for each point, the main one first.
    """

    name: str
    metric: Metric
    networks: ClassVar[Mapping[str, Mapping[str, Any]]]
    scopes: ClassVar[tuple[str, ...]]
    defaults: ClassVar[Mapping[str, Any]] = {}
    batch_points: ClassVar[tuple[int, int]]
    columns: ClassVar[tuple[str, ...]]
    label_smoothing = 0.0

    def loss(self, config: Config, class_weights: Tensor) -> Loss:
        """Returns a function of a network's float32 outputs and a batch's targets."""
        return partial(cross_entropy, weights=class_weights, smoothing=self.label_smoothing)

    def identities(self, config: Config) -> Sequence[Hashable]:
        """Returns a key for each output, which is equal where two models mean the same class."""
        return config.codes

    def dtypes(self, config: Config) -> dict[str, Any]:
        """Returns the NumPy type of each of its `columns` for which 32 bits will not do."""
        return {}

    def default_field(self, config: Config) -> str | None:
        """Returns the field that receives the main result, if it takes just one."""
        return None

    @abstractmethod
    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        """Returns the main figures, as they are printed."""

    def table(self, scores: Mapping[str, Any]) -> Table:
        return [[name, figure] for name, figure in self.totals(scores).items()]


def cross_entropy(
    scores: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0
) -> Tensor:
    """Weighs each class. If every target is ignored, it gives zero where torch's gives NaN."""
    losses = torch.nn.functional.cross_entropy(
        scores, targets, ignore_index=IGNORED, reduction="none", label_smoothing=smoothing
    )
    return weighted_mean(losses, weights[targets.clamp(min=0)] * (targets != IGNORED))


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1e-6)


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def needs_float64(offset: float, scale: float) -> bool:
    """Whether float32 rounds numbers of this mean to over a thousandth of their deviation."""
    return 1000 * float(np.spacing(np.float32(abs(offset)))) > scale
