"""What the tasks on scenes share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from pointcarlo.classes import Relabelling
from pointcarlo.model_file.config import Config
from pointcarlo.survey.evidence import Evidence
from pointcarlo.survey.scene import Scene
from pointcarlo.tasks.base import Task


class Scorer(Protocol):
    @property
    def has_scores(self) -> bool: ...

    def add(self, truth: np.ndarray, results: np.ndarray) -> None:
        """Takes a block's true labels, and its first decoded column."""

    def update(self, other: Any) -> None:
        """Adds all that another scorer of the same kind has taken."""

    def scores(self) -> Any:
        """Returns a dataclass of scores, which has the field `files`."""


class TrainingLabels(NamedTuple):
    """What the training files' labels are like.

    Attributes:
        counts: The number of points with each label.
        samples: Some or all points of each file.
        evidence: What the points say of the codes' meaning.
        names: The names that a published data set gives its classes.
    """

    counts: Counter[int]
    samples: Sequence[Scene]
    evidence: Evidence
    names: Mapping[int, str]


class SceneTask(Task):
    networks: ClassVar = {"UNet": {}, "MCSegScanNet": {}}
    batch_points = (40_000, 200_000)
    has_classes = True

    @abstractmethod
    def describe(self, base: Config, labels: TrainingLabels, start: Config | None) -> Config:
        """Adds to a config what the labels decide. `start` is that of a model being fine-tuned."""

    def check_labels(self, counts: Counter[int], relabelling: Relabelling, field: str) -> None:
        """Is called with the counts so far while files are read, so that a refusal is quick."""

    @abstractmethod
    def groups(self, config: Config) -> Sequence[int]:
        """Returns the store's groups of points that have something to teach."""

    @abstractmethod
    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        """Returns a batch's targets."""

    @abstractmethod
    def decode(self, config: Config, outputs: Tensor, barred: Collection[int]) -> dict[str, Tensor]:
        """Returns the task's `columns`. No point gets one of the `barred` classes."""

    @abstractmethod
    def scorer(self, config: Config, further: Relabelling, only: Collection[int] | None) -> Scorer:
        """`further` adds to the model's relabelling, and `only` has the classes to score."""
