"""Named kinds of random change to a crop, which leave its labels true.

A step takes a crop in float32 round its centre, with z up, and may change its arrays.
"""

import numpy as np

from pointcarlo.scenes.augment import fields, houses, pose, sensors, strays, terrain
from pointcarlo.scenes.augment.context import Context
from pointcarlo.scenes.scene import Scene

# In order: the kinds that ask for a step, the share of the crops that get it, and the step.
_STEPS = (
    (("houses",), 0.35, houses.lower_real_ones),
    (("turn", "stretch"), 1, pose.turn_and_stretch),
    (("terrain",), 1, terrain.reshape),
    (("jitter",), 1, pose.jitter),
    # After the terrain has changed, so that new roofs stay level on a slope.
    (("houses",), 0.6, houses.add),
    (("sensors",), 1, sensors.rescan),
    (("strays",), 0.1, strays.sink),
    (("missing-fields",), 0.15, fields.blank),
)
KINDS = tuple(dict.fromkeys(kind for kinds, _, _ in _STEPS[1:] for kind in kinds))


def augment(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    for kinds, share, step in _STEPS:
        if any(kind in context.kinds for kind in kinds) and (share == 1 or rng.random() < share):
            crop = step(crop, context, rng)
    return crop
