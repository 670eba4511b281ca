"""The options that decide a run's result.

Each is declared here alone. Its flag, its TOML key, its check and its documentation follow.
"""

from dataclasses import dataclass
from typing import Any

from pointcarlo.options import declared, kinds, option
from pointcarlo.tasks import CLASSES, LABELS, POINT_CLASSES, SCENE_CLASSES, SCENES, SHAPES


@dataclass(frozen=True, kw_only=True)
class Options:
    start_from: str | None = option(
        kinds.MODEL, "A model file, a run or aerial, to fine-tune. The classes may differ."
    )
    validation: list[str] | None = option(
        kinds.PATHS,
        "Files or folders to validate on, and to leave out of the data. Default: the validation "
        "split, else a tenth of the shapes or areas.",
    )
    label_field: str | None = option(
        kinds.NAME, "The field with the truth, if not classification or label.", scope=LABELS
    )
    merge: dict[int, int] | None = option(
        kinds.MERGES, "Classes to learn as one, as 3,4=5 or {3: 5, 4: 5}.", scope=POINT_CLASSES
    )
    ignore: list[int] | None = option(
        kinds.CODES, "Classes that are neither learnt nor scored, as 0,64-67.", scope=POINT_CLASSES
    )
    either: dict[int, list[int]] | None = option(
        kinds.SETS,
        "Scenes: a label that means one of several classes, as 100=1,5,6 or {100: [1, 5, 6]}.",
        scope=SCENE_CLASSES,
    )
    inputs: list[str] | None = option(
        kinds.NAMES, "Fields to learn from, as red,green,blue; '' for none.", shapes_network=True
    )
    columns: list[str] | None = option(
        kinds.NAMES, "Columns of files without a header, as x,y,z,label."
    )
    units: str | None = option(
        kinds.UNITS,
        "Scenes: m, cm, mm, ft or us-ft; a second is for heights. Default: the file's, else m.",
        scope=SCENES,
    )
    network: str = option(
        kinds.NAME,
        "One of pointcarlo.models, as UNet, or a registered network.",
        shapes_network=True,
    )
    arguments: dict[str, Any] | None = option(
        kinds.ARGUMENTS,
        "Keyword arguments of the network, as depth=4 or {'depth': 4}.",
        shapes_network=True,
    )
    width: int = option(kinds.whole(2, 512), "The finest level's channels.", shapes_network=True)
    weighting: str = option(
        kinds.choice("ops.density.api:WEIGHTINGS"),
        "The convolutions' pair weights: mc, normalized, average or sum.",
        shapes_network=True,
    )
    spacing: float = option(
        kinds.number("METRES", 1e-9, 1e9),
        "Scenes: the finest level's point spacing, in metres. Default: measured.",
        scope=SCENES,
        shapes_network=True,
    )
    levels: int | None = option(
        kinds.whole(1, 8),
        "Scenes: the network's levels, each twice as coarse as the last. Default: 4.",
        scope=SCENES,
        shapes_network=True,
    )
    heights: str | None = option(
        kinds.choice(("lowest", "none")),
        "Scenes: lowest, the default, gives the network heights above the lowest points; or none.",
        scope=SCENES,
        shapes_network=True,
    )
    ground: str | None = option(
        kinds.choice(("plain", "checked")),
        "Scenes: checked makes the labels agree with one ground surface, and is the default "
        "outdoors for a model with a ground class; plain leaves them as the network gives them.",
        scope=SCENE_CLASSES,
    )
    augment: list[str] | None = option(
        kinds.choices("training.augment:ALL_KINDS", "none"),
        "Scenes: kinds of augmentation, as turn,jitter, or none. Default: by the data.",
        scope=SCENES,
    )
    points: int = option(
        kinds.whole(16, 100_000),
        "Shapes: the most points seen at a time. Default: 2048; 1024 to classify.",
        scope=SHAPES,
    )
    sampling: list[str] = option(
        kinds.choices("shapes.protocols:PROTOCOLS"),
        "Shapes: protocols to draw from: uniform,split,gradient,lambert,occlusion.",
        ("uniform",),
        SHAPES,
    )
    thinning: float = option(
        kinds.number("SHARE", 0, 0.99), "Shapes: the most points dropped at random.", 0.3, SHAPES
    )
    rotate: str = option(
        kinds.choice("shapes.transforms:ROTATIONS"),
        "Shapes: turn about x, y, z or any. Default: none.",
        "none",
        SHAPES,
    )
    stretch: float = option(
        kinds.number("SHARE", 0, 1), "Shapes: the most that an axis is scaled by.", 0.2, SHAPES
    )
    jitter: float = option(
        kinds.number("SHARE", 0, 0.1), "Shapes: noise, as a share of their size.", 0.0, SHAPES
    )
    class_weights: str | dict[int, float] = option(
        kinds.WEIGHTS,
        "balanced, which makes rare classes count more in the loss; equal; or as 7=4,9=2.",
        "equal",
        CLASSES,
    )
    steps: int | None = option(
        kinds.whole(1, 10**9), "Steps to train for. Default: 2000, unless minutes are given."
    )
    minutes: float | None = option(
        kinds.number("N", 1e-9, 1e7), "Time to train for, without start-up and validation."
    )
    batch_points: int = option(
        kinds.whole(100, 20_000_000), "The most points in one step of one process."
    )
    learning_rate: float = option(
        kinds.number("RATE", 1e-12, 1e12), "The peak learning rate.", 0.006
    )
    optimizer: str | None = option(
        kinds.choice(("adamw", "muon")), "adamw, the default, or muon, which needs fewer steps."
    )
    precision: str = option(
        kinds.choice(("mixed", "float32")),
        "mixed, the default, is bfloat16 autocast on a GPU that has it; or float32.",
        "mixed",
    )
    seed: int = option(
        kinds.whole(0, 2**32 - 1),
        "Decides the held-out areas, the first weights, the batches and dropout. Default: 0.",
        0,
    )


OPTIONS = declared(Options)
