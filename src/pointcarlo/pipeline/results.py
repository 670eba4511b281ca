"""What `predict` and `predict_files` return."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pointcarlo import upgrade
from pointcarlo.public import public


@public()
@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """The results of `predict`.

    Each array has one row for each input point, in the input's order. A result that the model's
    task does not give is None.

    Attributes:
        labelled: False for points without a finite position, and for withheld ones.
        labels: For "segment" and "parts": int32 class codes, and -1 where not `labelled`.
        confidence: For "segment": the float32 probability that the model gives to each label,
            and 0 where it did not choose one.
        normals: For "normals": float32 unit vectors [N, 3], and NaN where not `labelled`.
        probabilities: For "classify": each class's probability by name, the likeliest first.
        height: With `height`: float32 metres above the ground, and NaN where no ground is near.
        values: For "regress": numbers in the unit of the field that was learnt, and NaN where
            not `labelled`. They are float32, unless that would lose their detail.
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


@public()
@dataclass(frozen=True, kw_only=True)
class FileResult:
    """What `predict_files` did with one file.

    Attributes:
        labelled: How many of its `points` got a label. The others are withheld, or have no finite
            position.
        classes: The number of labelled points in each class, by its code.
        kept: How many of them kept the class that they had in the input, by its code.
        skipped: Whether an earlier run had finished it.
        error: Why this run wrote no `output`, or None.
    """

    input: Path
    output: Path
    points: int = 0
    labelled: int = 0
    classes: dict[int, int] = field(default_factory=dict, compare=False)
    kept: dict[int, int] = field(default_factory=dict, compare=False)
    skipped: bool = False
    error: str | None = None

    __setstate__ = upgrade.restore
