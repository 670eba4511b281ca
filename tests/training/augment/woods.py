"""A wood with a level floor, on which the kinds of augmentation are tried."""

import numpy as np
from scipy.spatial import KDTree

from pointcarlo.model_file.inputs import InputField
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment import ALL_KINDS
from pointcarlo.training.augment.context import AugmentContext

GROUND, BUILDING, A_SET, CANOPY = 2, 6, 100, 4
RETURNS = "return_number", "number_of_returns"
CONTEXT = AugmentContext(ALL_KINDS, 0.5, [InputField(name, 0, 1, 0) for name in RETURNS], (2, 6))
SEEDS = range(12)


def wood(count=12_000):
    """A fourth of the points are first returns of two, with a label that is a set."""
    points = np.random.default_rng(0).uniform([-100, -100, 0], [100, 100, 0], (count, 3))
    values, targets = np.ones((count, 2), np.float32), np.full(count, GROUND, np.int32)
    points[::4, 2], targets[::4], values[::4], values[1::4] = CANOPY, A_SET, (1, 2), (2, 2)
    return Scene(points.astype(np.float32), values, targets)


def made(step):
    return [step(wood(), CONTEXT, np.random.default_rng(seed)) for seed in SEEDS]


def above_ground(crop, code):
    """For the points of a class: the height over the nearest ground point, and how far that is."""
    ground, own = (crop.points[crop.targets == each] for each in (GROUND, code))
    distances, nearest = KDTree(ground[:, :2]).query(own[:, :2])
    return own[:, 2] - ground[nearest, 2], distances
