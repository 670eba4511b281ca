"""The kind `bridges`: a valley or a cutting, and a road that crosses it on a deck of class 17."""

import numpy as np

from pointcarlo.classes import GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import BRIDGE, AugmentContext, echoes, joined, log_uniform
from pointcarlo.training.augment.landforms import surface

_LEAST_CLEARANCE = 1.5


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    (x, y, z), ground = crop.points.T, surface.ground_heights(crop)
    along, across = frame.into(crop.points)
    half_span = min(log_uniform(rng, 5, 70), 0.6 * surface.half_extent(crop) + 1)
    depth = min(2.5 + half_span * rng.uniform(0.05, 0.7), 40)
    bends = surface.winding(100, rng)(x, y) * np.minimum(np.abs(across) / 40, 1)
    inward = 1 - np.abs(along + rng.normal(0, 0.3) * across + bends) / half_span
    valley = depth * np.clip(inward / rng.uniform(0.1, 1), 0, 1)

    aside = np.abs(across - rng.normal(0, 0.001) * along**2) - log_uniform(rng, 1.5, 12)
    road = float(frame.centre[2]) + rng.normal(0, 0.025) * along
    grading = np.clip(1 - aside / 25, 0, 1) * (road - ground)
    z += grading - valley
    is_deck = (aside < 0) & (valley > _LEAST_CLEARANCE)
    # Slanting pulses reach the ground under the deck's edges.
    is_under = is_deck & (aside > -valley * rng.uniform(0, 0.3)) & (rng.random(len(z)) < 0.3)
    under = crop.take(np.flatnonzero(is_under))

    heights = road + surface.roughness(len(z), rng)
    is_rail = is_deck & (aside > -rng.uniform(0.1, 0.5)) & (rng.random(len(z)) < rng.random())
    heights += is_rail * rng.uniform(0.3, 1.3, len(z))
    rows = np.flatnonzero(is_deck & context.returns.is_first(crop.values))
    deck = echoes(crop, rows, np.stack([x[rows], y[rows], heights[rows]], axis=1), BRIDGE)
    context.returns.make_single(deck.values, np.arange(len(rows)))
    verge, land = rng.uniform(0, 3), np.flatnonzero(~is_deck)
    is_road = (aside < verge) & (valley <= _LEAST_CLEARANCE)
    heights -= valley * (aside > 0)
    approach = surface.cover(crop.take(land), context, is_road[land], heights[land], GROUND)
    return joined(approach, deck, under)
