"""Named kinds of random change to a crop, which leave its labels true.

A step takes a crop in float32 round its centre, with z up, and may change its arrays.
"""

import numpy as np

from pointcarlo._classes import BUILDING, GROUND
from pointcarlo.scenes.augment import fields, houses, pose, sensors, strays, terrain
from pointcarlo.scenes.augment.context import Context
from pointcarlo.scenes.augment.defects import noise, rough, strips
from pointcarlo.scenes.augment.landforms import (
    bridges,
    cliffs,
    halls,
    level,
    quarries,
    water,
    wires,
)
from pointcarlo.scenes.scene import Scene

# In order: the kinds that ask for a step, the share of the crops that get it, and the step.
_STEPS = (
    (("houses",), 0.35, houses.lower_real_ones),
    (("turn", "stretch"), 1, pose.turn_and_stretch),
    (("terrain",), 1, terrain.reshape),
    (("jitter",), 1, pose.jitter),
    (("level",), 0.12, level.flatten),
    (("cliffs",), 0.22, cliffs.add),
    (("quarries",), 0.08, quarries.add),
    (("water",), 0.06, water.add),
    (("bridges",), 0.1, bridges.add),
    (("halls",), 0.18, halls.add),
    # After the terrain has changed, so that new roofs stay level on a slope.
    (("houses",), 0.6, houses.add),
    (("wires",), 0.2, wires.add),
    (("sensors",), 1, sensors.rescan),
    (("strips",), 0.2, strips.misalign),
    (("rough",), 0.2, rough.roughen),
    (("noise",), 0.35, noise.add),
    (("strays",), 0.1, strays.sink),
    (("missing-fields",), 0.15, fields.blank),
)
ALL_KINDS = tuple(dict.fromkeys(kind for kinds, _, _ in _STEPS[1:] for kind in kinds))
# The kinds that add points of LAS classes, and the classes that each cannot do without.
SIMULATIONS = {
    **dict.fromkeys(
        ("level", "cliffs", "quarries", "water", "bridges", "wires", "noise"), (GROUND,)
    ),
    **dict.fromkeys(("halls", "houses"), (GROUND, BUILDING)),
}
# What a network of the default depth gets unasked.
KINDS = ("turn", "stretch", "terrain", "jitter", "houses", "sensors", "strays", "missing-fields")


def augment(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    for kinds, share, step in _STEPS:
        if any(kind in context.kinds for kind in kinds) and (share == 1 or rng.random() < share):
            crop = step(crop, context, rng)
    return crop
