"""Holding out whole areas for validation."""

from collections.abc import Sequence

import numpy as np

from pointcarlo.data._batch import IGNORED
from pointcarlo.data._scenes import Scene
from pointcarlo.data._tiles import cut_into_tiles

_HELD_OUT_SHARE = 0.1
# Validation is repeated during a run, so it must stay quick on a large survey.
_MAX_HELD_OUT_POINTS = 1_000_000
_AREAS_HELD_OUT = 3
_DRAWS = 200


def hold_out_areas(
    scenes: Sequence[Scene], num_classes: int, seed: int
) -> tuple[list[Scene], list[Scene]]:
    """Split into training and validation scenes along straight borders.

    Points interleaved with the training points would only measure how well those were memorised.
    Of many random choices of areas, the one whose classes are most like the whole is taken.
    """
    total = sum(len(scene.points) for scene in scenes)
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT_POINTS / total)
    area_points = 1.5 * share * total / _AREAS_HELD_OUT
    areas = [
        (number, tile.rows)
        for number, scene in enumerate(scenes)
        for tile in cut_into_tiles(scene.points, max_points=area_points)
        if (scene.targets[tile.rows] != IGNORED).any()
    ]
    if len(areas) < 2:
        raise ValueError(
            "the labelled points cover too small an area to hold part of it out: "
            "add data, or name validation files"
        )
    counts = np.array([scenes[number].take(rows).counts(num_classes) for number, rows in areas])
    chosen = _representative_areas(counts, share, np.random.default_rng(seed))

    remaining = [np.ones(len(scene.points), bool) for scene in scenes]
    validation = []
    for number, rows in (areas[area] for area in chosen):
        remaining[number][rows] = False
        validation.append(scenes[number].take(rows))
    training = [
        scene.take(np.flatnonzero(mask)) for scene, mask in zip(scenes, remaining, strict=True)
    ]
    return training, validation


def _representative_areas(counts: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    sizes, class_totals = counts.sum(axis=1), counts.sum(axis=0)

    def draw() -> np.ndarray:
        order = rng.permutation(len(counts))[:-1]
        return order[: np.abs(sizes[order].cumsum() - share * sizes.sum()).argmin() + 1]

    def mismatch(chosen: np.ndarray) -> float:
        return float(np.square(counts[chosen].sum(axis=0) / class_totals - share).sum())

    return min((draw() for _ in range(_DRAWS)), key=mismatch)
