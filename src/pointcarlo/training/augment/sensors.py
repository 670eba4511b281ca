"""The kind `sensors`: a crop as another aerial sensor, flight or season would have recorded it."""

import math

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, along, only

_STRIPED_SHARE = 0.15
_UNEVEN_SHARE = 0.2
_FEWER_LATER_RETURNS_SHARE = 0.2
_FIRST_RETURNS_ONLY_SHARE = 0.05
_ALL_SINGLE_SHARE = 0.05


def rescan(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    returns, spacing = context.returns, context.spacing
    (x, y, _), heading = crop.points.T, rng.uniform(0, 2 * math.pi)
    chances = np.ones(len(x), np.float32)
    if rng.random() < _STRIPED_SHARE:  # scan lines far apart
        place = along(x, y, heading)
        chances *= place / (rng.uniform(1, 3) * spacing) % 1 < rng.uniform(0.25, 0.6)
    if rng.random() < _UNEVEN_SHARE:  # the edge of an overlap between flights
        chances[along(x, y, heading) > rng.normal(0, 15) * spacing] *= rng.uniform(0.25, 0.6)

    lost = rng.random()
    first_only = lost < _FIRST_RETURNS_ONLY_SHARE
    if returns.number is not None and lost < _FIRST_RETURNS_ONLY_SHARE + _FEWER_LATER_RETURNS_SHARE:
        chances[crop.values[:, returns.number] > 1] *= 0 if first_only else rng.uniform(0.15, 0.7)
    crop = only(crop, rng.random(len(chances), dtype=np.float32) < chances)
    if first_only or rng.random() < _ALL_SINGLE_SHARE:  # some exporters fill in "1 of 1"
        returns.set(crop.values, slice(None), 1, 1)
    return crop
