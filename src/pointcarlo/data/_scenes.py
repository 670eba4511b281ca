"""Labelled points in memory, ready for training."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.data._batch import IGNORED
from pointcarlo.data._entry import Entry
from pointcarlo.data._files import Columns
from pointcarlo.models._classes import Relabelling

MAX_CLASSES = 256


class Scene(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    """The input fields, as the file has them."""
    targets: np.ndarray
    """Indices into the list of class codes, or IGNORED. Ignored points still give context."""

    def take(self, rows: np.ndarray) -> "Scene":
        return Scene(*(array.take(rows, axis=0) for array in self))

    def counts(self, num_classes: int) -> np.ndarray:
        return np.bincount(self.targets[self.targets != IGNORED], minlength=num_classes)


class Survey(NamedTuple):
    scenes: list[Scene]
    codes: tuple[int, ...]
    label_field: str


def read_survey(
    files: Sequence[Entry],
    *,
    fields: Mapping[str, float | None],
    label_field: str | None,
    relabelling: Relabelling,
    decimals: int,
    columns: Columns,
) -> Survey:
    """One scene per file. Without a `label_field`, the first file decides it for all."""
    parts = []
    for file in files:
        source = file.open(columns)
        label_field = label_field or source.label_field()
        labels = source.labels(label_field)
        kept = labels.known & relabelling.kept(labels.codes)
        merged = relabelling.merged(labels.codes)
        parts.append((source.metres(decimals), source.values(fields), merged, kept))

    codes = np.unique(np.concatenate([np.unique(merged[kept]) for *_, merged, kept in parts]))
    if not 2 <= len(codes) <= MAX_CLASSES:
        found = f"only class {codes[0]}" if len(codes) == 1 else f"{len(codes):,} classes"
        raise ValueError(
            f"training needs 2 to {MAX_CLASSES} classes, and field {label_field!r} gives {found}; "
            "check --label-field, --merge and --ignore"
        )
    scenes = [
        Scene(points, values, np.where(kept, np.searchsorted(codes, merged), IGNORED))
        for points, values, merged, kept in parts
    ]
    return Survey(scenes, tuple(codes.tolist()), str(label_field))
