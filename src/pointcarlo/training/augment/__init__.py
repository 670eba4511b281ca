"""Augmentation makes random changes to a crop that leave its labels true. Each kind has a name.

A step takes a crop in float32 round its centre, with z up, and may change its arrays.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import BUILDING, GROUND, VEGETATION
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment import fields, houses, pose, sensors, strays, terrain
from pointcarlo.training.augment.close_range.sensors import scan
from pointcarlo.training.augment.context import BRIDGE, OTHER, WATER, WIRE, AugmentContext
from pointcarlo.training.augment.defects import (
    canopy,
    clouds,
    narrow,
    noise,
    photogrammetry,
    returns,
    rough,
    strips,
)
from pointcarlo.training.augment.landforms import (
    bridges,
    cliffs,
    halls,
    level,
    mounds,
    quarries,
    rocks,
    water,
)
from pointcarlo.training.augment.objects import clutter, plants, roofs, wires


class _Step(NamedTuple):
    kinds: tuple[str, ...]
    """The kinds that ask for the step."""
    share: float
    """The share of the crops that get it."""
    change: Callable[[Scene, AugmentContext, np.random.Generator], Scene]
    moves_land: bool = False
    """Whether it would tilt or break a lake that the crop holds."""


_STEPS = (
    _Step(("houses",), 0.35, houses.lower_real_ones),
    _Step(("turn", "stretch"), 1, pose.turn_and_stretch),
    _Step(("terrain",), 1, terrain.reshape, moves_land=True),
    _Step(("jitter",), 1, pose.jitter),
    _Step(("canopy",), 0.17, canopy.close),
    _Step(("level",), 0.08, level.flatten, moves_land=True),
    _Step(("rocks",), 0.15, rocks.add, moves_land=True),
    _Step(("cliffs",), 0.15, cliffs.add, moves_land=True),
    _Step(("mounds",), 0.12, mounds.add, moves_land=True),
    _Step(("quarries",), 0.09, quarries.add, moves_land=True),
    _Step(("bridges",), 0.08, bridges.add, moves_land=True),
    _Step(("halls",), 0.12, halls.add, moves_land=True),
    # Water and new roofs must stay level, so they come after the kinds that shape the land.
    _Step(("water",), 0.13, water.add, moves_land=True),
    _Step(("houses",), 0.6, houses.add),
    _Step(("steep-roofs",), 0.25, roofs.steepen),
    _Step(("undergrowth",), 0.19, plants.add_undergrowth),
    _Step(("undergrowth",), 0.12, plants.add_scrub),
    _Step(("forests",), 0.07, plants.add_forest),
    _Step(("clutter",), 0.5, clutter.add),
    _Step(("photogrammetry",), 0.04, photogrammetry.match),
    _Step(("wires",), 0.22, wires.add),
    _Step(("sensors",), 1, sensors.rescan),
    _Step(("strips",), 0.2, strips.misalign),
    _Step(("rough",), 0.2, rough.roughen),
    _Step(("noise",), 0.3, noise.add),
    _Step(("clouds",), 0.04, clouds.add),
    _Step(("strays",), 0.1, strays.sink),
    _Step(("narrow",), 0.06, narrow.cut),
    _Step(("wrong-returns",), 0.09, returns.spoil),
    _Step(("missing-fields",), 0.15, fields.blank),
)
# A close-range scene takes the place of a crop, and has its own objects and its own sensor.
_CLOSE_RANGE, _CLOSE_RANGE_SHARE = "close-range", 0.13
_CLOSE_RANGE_STEPS = (
    _Step(("turn", "stretch"), 1, pose.turn_and_stretch),
    _Step(("undergrowth",), 0.2, plants.add_undergrowth),
    _Step(("terrain",), 1, terrain.reshape),
    _Step(("rocks",), 0.4, rocks.add),
    _Step(("noise",), 0.15, noise.add),
    _Step(("narrow",), 0.15, narrow.cut),
    _Step(("wrong-returns",), 0.05, returns.spoil),
)
# The land of a crop with this many points of water is not reshaped.
_SMALLEST_LAKE = 50

# Crops are thinned while they are read.
THINNING = "thinning"
ALL_KINDS = (THINNING, *dict.fromkeys(k for step in _STEPS[1:] for k in step.kinds), _CLOSE_RANGE)
# The kinds that rely on the LAS standard's classes, and the classes that each cannot do without.
SIMULATIONS = {
    **dict.fromkeys(("level", "rocks", "cliffs", "mounds", "quarries", "water"), (GROUND,)),
    **dict.fromkeys(("bridges", "wires", "clutter", "noise", "clouds"), (GROUND,)),
    "photogrammetry": (GROUND,),
    **dict.fromkeys(("undergrowth", "forests"), (GROUND, VEGETATION)),
    **dict.fromkeys(("halls", "houses", "steep-roofs"), (GROUND, BUILDING)),
    _CLOSE_RANGE: (GROUND, VEGETATION, BUILDING),
}
OWN_CLASSES = {"water": WATER, "bridges": BRIDGE, "wires": WIRE, "clutter": OTHER}
# The default kinds. A landform needs a deep network, which sees enough of it.
KINDS = (
    *(THINNING, "turn", "stretch", "terrain", "jitter"),
    *("houses", "sensors", "strays", "missing-fields"),
)
# The defects of a raw survey, which a network of any depth can learn to bear.
DEFECT_KINDS = ("strips", "rough", "noise")
# A deep network gets its stray echoes from `noise`.
DEEP_KINDS = tuple(kind for kind in ALL_KINDS if kind != "strays")


def augment(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    steps: tuple[_Step, ...] = _STEPS
    if _CLOSE_RANGE in context.kinds and rng.random() < _CLOSE_RANGE_SHARE:
        crop, steps = scan(crop, context, rng), _CLOSE_RANGE_STEPS
    elif "water" in context.kinds:
        # Water is known by being level, so no tilted water may be learnt.
        if np.count_nonzero(is_water := crop.targets == WATER) >= _SMALLEST_LAKE:
            steps = tuple(step for step in steps if not step.moves_land)
        else:
            crop.targets[is_water] = NO_LABEL
    for kinds, share, change, _ in steps:
        if any(kind in context.kinds for kind in kinds) and (share == 1 or rng.random() < share):
            crop = change(crop, context, rng)
    return crop
