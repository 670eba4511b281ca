"""Applying a model to files: what is asked, what comes back, and what does the work."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import index
from pathlib import Path
from typing import Any, Self

import numpy as np

from pointcarlo import checks as check
from pointcarlo.catalogue.source import Columns
from pointcarlo.classes import Sets
from pointcarlo.device import Device
from pointcarlo.model_file import Model
from pointcarlo.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `predict` and `evaluate`. One that is not given has its default."""

    out: Path | None = None
    field: str | None = None
    confidence: str | None = None
    keep: tuple[int, ...] = ()
    lock: tuple[int, ...] = ()
    height: str | bool | None = None
    vegetation: tuple[float, float] | None = None
    embeddings: bool = False
    category: str | None = None
    units: str | None = None
    tile_size: float | None = None
    ray: str | None = None
    classes: tuple[int, ...] | None = None
    merge: dict[int, int] | None = None
    ignore: tuple[int, ...] = ()
    either: Sets | None = None
    per_file: bool = False
    # Every task takes these.
    columns: Columns = None
    separate: bool = False
    label_field: str | None = None
    seed: int = 0
    arrays: bool = False
    """Whether the caller wants all of a `Prediction`, and not only what is written."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **further: Any) -> Self:
        """From a function's arguments, of which those with our names count."""
        given = {name: arguments[name] for name in cls.__annotations__ if name in arguments}
        for name, value in given.items():
            if value is not None and name in _CODE_LISTS:
                given[name] = tuple(sorted({index(code) for code in value}))
        given["out"] = None if given.get("out") is None else Path(given["out"])
        given |= {name: given.get(name) or None for name in ("merge", "either")}
        if given.get("height") is False:
            given["height"] = None
        if (limits := given.get("vegetation")) is not None:
            given["vegetation"] = _vegetation_limits(limits)
        return cls(**given | further)

    def __post_init__(self) -> None:
        check.integer("seed", self.seed, 0)
        if self.height == "" or not (
            isinstance(self.height, str | None) or (self.height is True and self.arrays)
        ):
            raise ValueError(
                f"height must name the field that receives the heights, not {self.height!r}"
            )


def _vegetation_limits(limits: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, limits.split(",") if isinstance(limits, str) else limits)
        if 0 <= low <= high < math.inf:
            return low, high
    raise ValueError(f"vegetation must be two rising heights in metres, as 0.5,2, not {limits!r}")


EVERY_TASK_TAKES = ("columns", "separate", "label_field", "seed", "arrays", "embeddings")
_CODE_LISTS = ("keep", "lock", "classes", "ignore")


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """Arrays have one row per input point, in input order. What a task does not give is None.

    Attributes:
        labelled: False for points without a finite position, and for withheld ones.
        labels: For "segment" and "parts": int32 class codes, and -1 where not `labelled`.
        confidence: For "segment": the float32 probability that the model gives to each label,
            and 0 where it did not choose one.
        normals: For "normals": float32 unit vectors [N, 3], and NaN where not `labelled`.
        probabilities: For "classify": each class's probability by name, the likeliest first.
        height: With `height`: float32 metres above the ground, and NaN with no ground in reach.
        values: For "regress": float32 numbers in the unit of the field that was learnt, and NaN
            where not `labelled`.
        embeddings: With `embeddings`: float32 [N, C], the input of the last linear layer that
            the network calls; 0 for a point that it does not see. A classifier gives one row.
    """

    labelled: np.ndarray
    labels: np.ndarray | None = None
    confidence: np.ndarray | None = None
    normals: np.ndarray | None = None
    probabilities: dict[str, float] | None = None
    height: np.ndarray | None = None
    values: np.ndarray | None = None
    embeddings: np.ndarray | None = None


# Is told of a prediction in the making, and how many of its first rows will not change again.
OnRows = Callable[[Prediction, int], None]


class Predictor(ABC):
    """Applies a model to some files. Until `start`, it can be sent to another process.

    Its predictions may have narrower types than a user gets, to save memory.

    Attributes:
        field: The output's field for the labels, if there are any.
        extra: The output's further fields, all floats.
        keeps_records: Whether a rerun skips finished outputs.
    """

    field: str | None = None
    extra: Sequence[str] = ()
    keeps_records = False

    def __init__(self, model: Model, request: Request) -> None:
        self.model, self.request = model, request

    @abstractmethod
    def start(self, device: Device) -> None: ...

    @abstractmethod
    def open(self, file: Path, on_chunk: Callable[[], None]) -> Any:
        """Read all that `predict` needs. It runs on another thread, while the network works."""

    @abstractmethod
    def predict(self, opened: Any, progress: Progress) -> Prediction: ...

    def stream(self, opened: Any, progress: Progress, on_rows: OnRows) -> Prediction:
        """As `predict`. Where it can, it tells of finished rows, so that writing may begin."""
        return self.predict(opened, progress)

    def warm_up(self) -> None:  # noqa: B027
        """Spend the wait for the first file on what would else delay its prediction."""

    def forget(self) -> None:  # noqa: B027
        """Let go of what was kept for predicting further files."""

    def close(self) -> None:  # noqa: B027
        """Let go of what was kept for writing the files that have been opened."""

    def together(self, file: Path) -> Sequence[Path]:
        """The files, this among them, that are predicted at once, and so best by one process."""
        return [file]

    def around(self, file: Path) -> Sequence[Path]:
        """The other files that its result depends on."""
        return ()

    def codes(self, opened: Any = None) -> Sequence[int]:
        """The labels that may be written: to any file, or to one that is open."""
        return self.model._config.codes

    def extra_values(self, prediction: Prediction) -> Sequence[np.ndarray]:
        return ()
