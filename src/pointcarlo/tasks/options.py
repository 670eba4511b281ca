"""The options that decide a run's result.

Each is declared here alone. Its flag, its TOML key, its check and its documentation follow.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from pointcarlo.tasks import checks as kind

# A task names the scopes of the options that it takes.
SCENES, SHAPES, LABELS = "scenes", "shapes", "labels"
CLASSES, POINT_CLASSES, SCENE_CLASSES = "classes", "classes of points", "classes in scenes"


class Option(NamedTuple):
    kind: kind.Kind
    help: str
    default: Any = None
    """A task may have another."""
    scope: str | None = None
    shapes_network: bool = False
    """Whether a model that is fine-tuned has settled it."""


def _option(*arguments: Any, **keywords: Any) -> Any:
    option = Option(*arguments, **keywords)
    return field(default=option.default, metadata={"option": option})


@dataclass(frozen=True, kw_only=True)
class Options:
    start_from: str | None = _option(
        kind.MODEL, "A model file, a run or aerial, to fine-tune. The classes may differ."
    )
    validation: list[str] | None = _option(
        kind.PATHS,
        "Files or folders to validate on, and to leave out of the data. Default: the validation "
        "split, else a tenth of the shapes or areas.",
    )
    label_field: str | None = _option(
        kind.NAME, "The field with the truth, if not classification or label.", scope=LABELS
    )
    merge: dict[int, int] | None = _option(
        kind.MERGES, "Classes to learn as one, as 3,4=5 or {3: 5, 4: 5}.", scope=POINT_CLASSES
    )
    ignore: list[int] | None = _option(
        kind.CODES, "Classes that are neither learnt nor scored, as 0,64-67.", scope=POINT_CLASSES
    )
    either: dict[int, list[int]] | None = _option(
        kind.SETS,
        "Scenes: a label that means one of several classes, as 100=1,5,6 or {100: [1, 5, 6]}.",
        scope=SCENE_CLASSES,
    )
    inputs: list[str] | None = _option(
        kind.NAMES, "Fields to learn from, as red,green,blue; '' for none.", shapes_network=True
    )
    columns: list[str] | None = _option(
        kind.NAMES, "Columns of files without a header, as x,y,z,label."
    )
    units: str | None = _option(
        kind.UNITS,
        "Scenes: m, cm, mm, ft or us-ft; a second is for heights. Default: the file's, else m.",
        scope=SCENES,
    )
    network: str = _option(
        kind.NAME,
        "One of pointcarlo.models, as UNet, or a registered network.",
        shapes_network=True,
    )
    arguments: dict[str, Any] | None = _option(
        kind.ARGUMENTS,
        "Keyword arguments of the network, as depth=4 or {'depth': 4}.",
        shapes_network=True,
    )
    width: int = _option(kind.whole(2, 512), "The finest level's channels.", shapes_network=True)
    weighting: str = _option(
        kind.choice("ops.density.api:WEIGHTINGS"),
        "The convolutions' pair weights: mc, normalized, average or sum.",
        shapes_network=True,
    )
    spacing: float = _option(
        kind.number("METRES", 1e-9, 1e9),
        "Scenes: the finest level's point spacing, in metres. Default: measured.",
        scope=SCENES,
        shapes_network=True,
    )
    levels: int | None = _option(
        kind.whole(1, 8),
        "Scenes: the network's levels, each twice as coarse as the last. Default: 4.",
        scope=SCENES,
        shapes_network=True,
    )
    heights: str | None = _option(
        kind.choice(("lowest", "none")),
        "Scenes: lowest, the default, gives the network heights above the lowest points; or none.",
        scope=SCENES,
        shapes_network=True,
    )
    ground: str | None = _option(
        kind.choice(("plain", "checked")),
        "Scenes: checked has class 2 compared with its own surface in labelling. Default: plain.",
        scope=SCENE_CLASSES,
    )
    augment: list[str] | None = _option(
        kind.choices("training.augment:ALL_KINDS", "none"),
        "Scenes: kinds of augmentation, as turn,jitter, or none. Default: by the data.",
        scope=SCENES,
    )
    points: int = _option(
        kind.whole(16, 100_000),
        "Shapes: the most points seen at a time. Default: 2048; 1024 to classify.",
        scope=SHAPES,
    )
    sampling: list[str] = _option(
        kind.choices("shapes.protocols:PROTOCOLS"),
        "Shapes: protocols to draw from: uniform,split,gradient,lambert,occlusion.",
        ("uniform",),
        SHAPES,
    )
    thinning: float = _option(
        kind.number("SHARE", 0, 0.99), "Shapes: the most points dropped at random.", 0.3, SHAPES
    )
    rotate: str = _option(
        kind.choice("shapes.transforms:ROTATIONS"),
        "Shapes: turn about x, y, z or any. Default: none.",
        "none",
        SHAPES,
    )
    stretch: float = _option(
        kind.number("SHARE", 0, 1), "Shapes: the most that an axis is scaled by.", 0.2, SHAPES
    )
    jitter: float = _option(
        kind.number("SHARE", 0, 0.1), "Shapes: noise, as a share of their size.", 0.0, SHAPES
    )
    class_weights: str | dict[int, float] = _option(
        kind.WEIGHTS,
        "balanced, which makes rare classes count more in the loss; equal; or as 7=4,9=2.",
        "equal",
        CLASSES,
    )
    steps: int | None = _option(
        kind.whole(1, 10**9), "Steps to train for. Default: 2000, unless minutes are given."
    )
    minutes: float | None = _option(
        kind.number("N", 1e-9, 1e7), "Time to train for, without start-up and validation."
    )
    batch_points: int = _option(
        kind.whole(100, 20_000_000), "The most points in one step of one process."
    )
    learning_rate: float = _option(
        kind.number("RATE", 1e-12, 1e12), "The peak learning rate.", 0.006
    )
    optimizer: str | None = _option(
        kind.choice(("adamw", "muon")), "adamw, the default, or muon, which needs fewer steps."
    )
    precision: str = _option(
        kind.choice(("mixed", "float32")),
        "mixed, the default, is bfloat16 autocast on a GPU that has it; or float32.",
        "mixed",
    )
    seed: int = _option(
        kind.whole(0, 2**32 - 1),
        "Decides the held-out areas, the first weights, the batches and dropout. Default: 0.",
        0,
    )


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}


def checked(values: Mapping[str, object]) -> dict[str, Any]:
    """The values that are not None, each in its one form."""
    result = {}
    for name, value in values.items():
        if name not in OPTIONS:
            hint = "".join(
                f"; did you mean {n}?" for n in difflib.get_close_matches(name, OPTIONS, 1)
            )
            raise ValueError(f"{name!r} is not an option of a run{hint}")
        try:
            if value is not None:
                result[name] = OPTIONS[name].kind.check(value)
        except kind.UnfitError as need:
            raise ValueError(f"{name} must be {need}, not {value!r}") from None
    return result
