"""The options of `predict` and `evaluate`. Those of a step or an output are declared there."""

import re
from dataclasses import dataclass
from typing import Any

from pointcarlo.options import declared, kinds, option
from pointcarlo.pipeline.outputs.arrays import Arrays
from pointcarlo.pipeline.outputs.labelled_copy import LabelledCopy
from pointcarlo.pipeline.outputs.rasters import Rasters
from pointcarlo.pipeline.outputs.scores import Scoring
from pointcarlo.pipeline.steps import STEPS, SceneNetwork
from pointcarlo.tasks import SCENES


@dataclass
class InputOptions:
    separate: bool = option(
        kinds.SWITCH,
        "Treat each file alone, without looking at the points of adjacent files.",
        False,
    )
    units: str | None = option(
        kinds.UNITS,
        "The unit of the coordinates: m, cm, mm, ft or us-ft. A second unit is for the heights, "
        "as in ft,m. The default is the file's unit, or else the metre.",
        scope=SCENES,
    )
    columns: list[str] | None = option(
        kinds.NAMES, "The column names of files without a header, as in x,y,z,label."
    )


def _shard(value: Any) -> tuple[int, int]:
    number, count = value
    if not 1 <= number <= count:
        raise kinds.InvalidOptionError("(i, n) with i from 1 to n")
    return number, count


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


@dataclass
class Distribution:
    shard: tuple[int, int] = option(
        kinds.Kind("I/N", str, _shard, _parse_shard),
        "Divide the files into N parts and label only part I, as in 2/8 (in Python, (2, 8)). I "
        "counts from 1.",
        (1, 1),
    )
    ray: str | None = option(
        kinds.Kind("ADDRESS", str, kinds.NAME.check),
        "Spread the files over the Ray cluster at this address. Give local to start one on this "
        "machine.",
        scope=SCENES,
    )


PREDICT = declared(LabelledCopy, *STEPS, Arrays, InputOptions, without=["separate"])
PREDICT_FLAGS = declared(LabelledCopy, *STEPS, InputOptions, Distribution)
PREDICT_FILES = {name: each for name, each in PREDICT_FLAGS.items() if name != "category"}
EVALUATE = declared(Scoring, SceneNetwork, InputOptions)
RASTERIZE = declared(Rasters, InputOptions, without=["separate"])
