"""Choosing whole areas for validation."""

from collections.abc import Sequence

import numpy as np
import torch

from pointcarlo.survey.scene import Scene
from pointcarlo.survey.store import StoredScene, sample_of
from pointcarlo.survey.tiles import cut_into_tiles

_HELD_OUT_SHARE = 0.1
# Validation is held in memory and repeated during a run, so it must not grow with the survey.
_MAX_HELD_OUT_POINTS = 1_000_000
_MAX_VALIDATION_POINTS = 3_000_000
_AREAS_HELD_OUT = 3
_AREAS_OF_VALIDATION_FILES = 9
_DRAWS = 200


def hold_out_areas(scenes: Sequence[StoredScene], groups: Sequence[int], seed: int) -> list[Scene]:
    """Cut validation scenes out of `scenes`, along straight borders.

    Points interleaved with the training points would only measure how well those were memorised.
    """
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT_POINTS / sum(map(len, scenes)))
    return _cut_out(scenes, groups, share, _AREAS_HELD_OUT, seed)


def validation_scenes(
    scenes: Sequence[StoredScene], groups: Sequence[int], seed: int
) -> list[Scene]:
    """Returns the validation files whole, or some areas of them if they are large."""
    total = sum(map(len, scenes))
    if total <= _MAX_VALIDATION_POINTS:
        return [scene.every(1) for scene in scenes]
    share = _MAX_VALIDATION_POINTS / total
    return _cut_out(scenes, groups, share, _AREAS_OF_VALIDATION_FILES, seed)


def _cut_out(
    scenes: Sequence[StoredScene], groups: Sequence[int], share: float, num_areas: int, seed: int
) -> list[Scene]:
    """Tries many random choices of areas, and cuts out the one most like the whole in classes."""
    samples = sample_of(scenes)
    area_points = 1.5 * share * sum(len(sample.points) for sample in samples) / num_areas
    areas = [
        (number, tile.rows.numpy())
        for number, sample in enumerate(samples)
        for tile in cut_into_tiles(torch.from_numpy(sample.points), max_points=area_points)
        if sample.take(tile.rows.numpy()).counts(groups).any()
    ]
    if len(areas) < 2:
        raise ValueError(
            "the labelled points cover too small an area to hold part of it out for validation; "
            "add data, or name other validation files"
        )
    counts = np.array([samples[number].take(rows).counts(groups) for number, rows in areas])
    boxes: dict[int, list[np.ndarray]] = {}
    for area in _representative_areas(counts, share, np.random.default_rng(seed)):
        number, rows = areas[area]
        boxes.setdefault(number, []).append(_box(samples[number].points[:, :2], rows))
    return [area for number, own in boxes.items() for area in scenes[number].cut_out(own)]


def _box(plan: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the rows' box. It is open at the sample's edge, so that no rim is left over."""
    box, whole = (np.stack([part.min(axis=0), part.max(axis=0)]) for part in (plan[rows], plan))
    return np.where(box == whole, [[-np.inf], [np.inf]], box)


def _representative_areas(counts: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    counts = counts[:, counts.any(axis=0)]
    sizes, class_totals = counts.sum(axis=1), counts.sum(axis=0)

    def draw() -> np.ndarray:
        order = rng.permutation(len(counts))[:-1]
        return order[: np.abs(sizes[order].cumsum() - share * sizes.sum()).argmin() + 1]

    def mismatch(chosen: np.ndarray) -> float:
        return float(np.square(counts[chosen].sum(axis=0) / class_totals - share).sum())

    return min((draw() for _ in range(_DRAWS)), key=mismatch)
