"""The kind `cliffs`: a cliff, a gorge, a ridge or a flight of terraces, with what grows on it."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext, along, log_uniform
from pointcarlo.training.augment.landforms import surface


def add(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    if not (frame := surface.site(crop, rng)):
        return crop
    is_terraced = rng.random() < 0.4
    count = int(rng.integers(3, 14)) if is_terraced else int(rng.integers(1, 3))
    height = log_uniform(rng, 0.8, 5) if is_terraced else log_uniform(rng, 1.5, 40)
    face, tread = surface.face_width(height, rng), log_uniform(rng, 3, 20)
    is_straight = rng.random() < 0.3
    bends = surface.winding(log_uniform(rng, 25, 150), rng, straight_share=is_straight)
    # A straight and upright face would look like a building at the edge of a scan.
    if is_straight and not is_terraced:
        face = max(face, height / 4)
    half_floor = rng.uniform(3, 40) if rng.random() < 0.3 else None
    if half_floor and rng.random() < 0.4:
        # This is a ridge. Its sides must slope, or it would look like a building.
        height, face = -height, max(face, height * rng.uniform(0.5, 1.5))
    east, north, _ = frame.centre.tolist()

    def steps(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        place = along(x - east, y - north, frame.heading) + bends(x - east, y - north)
        place = np.abs(place) - half_floor if half_floor else place + (count // 2) * (face + tread)
        return surface.stairs(place, count, face, tread)

    if surface.cuts_buildings(crop, steps):
        return crop
    return surface.carve(crop, steps, height, rng)
