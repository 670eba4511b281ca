"""The kind `quarries`: a bare pit with benches and a cleared rim, or a hill cut into benches."""

import numpy as np

from pointcarlo.classes import GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, log_uniform, patches
from pointcarlo.training.augment.landforms import surface

_HILL_SHARE = 0.3


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    count, height = int(rng.integers(2, 7)), log_uniform(rng, 3, 20)
    face, bench = surface.face_width(height, rng), log_uniform(rng, 3, 25)
    half_length, half_width = (log_uniform(rng, 4, 50) * rng.uniform(0.7, 1.4, 2)).tolist()
    rounding = min(half_length, half_width) * rng.choice([0, rng.random(), 1]).item()
    if is_hill := rng.random() < _HILL_SHARE:
        # With straight, upright faces and a level top, it would be a building.
        height, face = -height, max(face, height / 4)
        rounding = min(half_length, half_width) * rng.uniform(0.3, 1)
    rim = count * (face + bench) - bench
    # The middle of the crop is on the floor, on a bench, or beyond the rim.
    shift = rng.uniform(0, 1) ** 0.6 * (half_length + rim + 25)
    bends = surface.winding(log_uniform(rng, 25, 100), rng, straight_share=0 if is_hill else 0.5)

    def from_floor(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        along, across = frame.into(np.stack([x, y], axis=1))
        distance = surface.outside_box(along - shift, across, half_length, half_width, rounding)
        return distance + bends(x, y) * np.clip(distance / 10, 0, 1)

    x, y, z = crop.points.T
    outside, ground = from_floor(x, y) - rim, surface.ground_heights(crop)
    # The pit is level, and the land round it comes to meet its rim.
    worked = np.clip(1 - outside / 30 * (rng.random() < 0.5), 0, 1) * (rng.random() < 0.8)
    grading = worked * (frame.centre[2] - ground)
    z += grading
    is_cleared = outside < log_uniform(rng, 3, 600)
    bare = ground + grading + surface.roughness(len(z), rng) * rng.choice([1, 2]).item()
    if is_hill or rng.random() < 0.6:  # what machines leave is never quite level
        size = log_uniform(rng, 4, 40)
        bare += patches(crop.points, size, rng) * size * log_uniform(rng, 0.005, 0.06)
    crop = surface.cover(crop, context, is_cleared, bare, GROUND)
    return surface.carve(
        crop, lambda x, y: surface.stairs(from_floor(x, y), count, face, bench), height, rng
    )
