"""Named kinds of random change to a crop, which leave its labels true.

A step takes a crop in float32 round its centre, with z up, and may change its arrays.
"""

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment import fields, houses, pose, sensors, strays, terrain
from pointcarlo.training.augment.context import BRIDGE, WATER, WIRE, Context
from pointcarlo.training.augment.defects import canopy, noise, rough, strips
from pointcarlo.training.augment.landforms import (
    bridges,
    cliffs,
    halls,
    level,
    mounds,
    quarries,
    water,
    wires,
)

# In order: the kinds that ask for a step, the share of the crops that get it, and the step.
_STEPS = (
    (("houses",), 0.35, houses.lower_real_ones),
    (("turn", "stretch"), 1, pose.turn_and_stretch),
    (("terrain",), 1, terrain.reshape),
    (("jitter",), 1, pose.jitter),
    (("canopy",), 0.2, canopy.close),
    (("level",), 0.08, level.flatten),
    (("cliffs",), 0.17, cliffs.add),
    (("mounds",), 0.14, mounds.add),
    (("quarries",), 0.11, quarries.add),
    (("water",), 0.06, water.add),
    (("bridges",), 0.08, bridges.add),
    (("halls",), 0.13, halls.add),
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
# Crops are thinned while they are read.
THINNING = "thinning"
ALL_KINDS = (THINNING, *dict.fromkeys(kind for kinds, _, _ in _STEPS[1:] for kind in kinds))
# The kinds that add points of LAS classes, and the classes that each cannot do without.
SIMULATIONS = {
    **dict.fromkeys(
        ("level", "cliffs", "mounds", "quarries", "water", "bridges", "wires", "noise"), (GROUND,)
    ),
    **dict.fromkeys(("halls", "houses"), (GROUND, BUILDING)),
}
OWN_CLASSES = {"water": WATER, "bridges": BRIDGE, "wires": WIRE}
# What a network gets unasked. A landform needs a deep one, which sees enough of it.
KINDS = (
    *(THINNING, "turn", "stretch", "terrain", "jitter"),
    *("houses", "sensors", "strays", "missing-fields"),
)
DEEP_KINDS = tuple(kind for kind in ALL_KINDS if kind != "strays")  # `noise` has those


def augment(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    for kinds, share, step in _STEPS:
        if any(kind in context.kinds for kind in kinds) and (share == 1 or rng.random() < share):
            crop = step(crop, context, rng)
    return crop
