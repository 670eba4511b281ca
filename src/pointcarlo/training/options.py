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
        kinds.MODEL,
        "Fine-tune this model, which is a model file, a run folder or aerial. Your classes may "
        "differ from its own.",
    )
    validation: list[str] | None = option(
        kinds.PATHS,
        "Validate on these files or folders, and do not train on them. The default is the "
        "validation split, or else a tenth of the shapes or of the area.",
    )
    label_field: str | None = option(
        kinds.NAME,
        "The field that holds the true values. The default is classification or label.",
        scope=LABELS,
    )
    merge: dict[int, int] | None = option(
        kinds.MERGES,
        "Learn several classes as one, as in 3,4=5 (in Python, {3: 5, 4: 5}).",
        scope=POINT_CLASSES,
    )
    ignore: list[int] | None = option(
        kinds.CODES, "Neither learn nor score these classes, as in 0,64-67.", scope=POINT_CLASSES
    )
    either: dict[int, list[int]] | None = option(
        kinds.SETS,
        "For segment, declare a code that means any one of several classes, as in 100=1,5,6 (in "
        "Python, {100: [1, 5, 6]}).",
        scope=SCENE_CLASSES,
    )
    inputs: list[str] | None = option(
        kinds.NAMES,
        "The fields that the network sees, as in red,green,blue. Give '' for none.",
        shapes_network=True,
    )
    columns: list[str] | None = option(
        kinds.NAMES, "The column names of files without a header, as in x,y,z,label."
    )
    units: str | None = option(
        kinds.UNITS,
        "For scenes, the unit of the coordinates: m, cm, mm, ft or us-ft. A second unit is for "
        "the heights, as in ft,m. The default is the file's unit, or else the metre.",
        scope=SCENES,
    )
    network: str = option(
        kinds.NAME,
        "The network to train: one from pointcarlo.models, such as UNet, or a registered one.",
        shapes_network=True,
    )
    arguments: dict[str, Any] | None = option(
        kinds.ARGUMENTS,
        "A keyword argument for the network, as in depth=4 (in Python, {'depth': 4}).",
        shapes_network=True,
    )
    width: int = option(
        kinds.whole(2, 512),
        "The number of channels on the network's finest level.",
        shapes_network=True,
    )
    weighting: str = option(
        kinds.choice("ops.density.api:WEIGHTINGS"),
        "How the convolutions weight each neighbour: mc, normalized, average or sum.",
        shapes_network=True,
    )
    spacing: float = option(
        kinds.number("METRES", 1e-9, 1e9),
        "For scenes, the spacing of the network's finest level, in metres. By default, it "
        "follows from the distance between the points.",
        scope=SCENES,
        shapes_network=True,
    )
    levels: int | None = option(
        kinds.whole(1, 8),
        "For scenes, the number of levels in the network. Each is twice as coarse as the one "
        "before. The default is 4.",
        scope=SCENES,
        shapes_network=True,
    )
    heights: str | None = option(
        kinds.choice(("lowest", "none")),
        "For scenes, lowest (the default) tells the network each point's height above the lowest "
        "point nearby, and none does not.",
        scope=SCENES,
        shapes_network=True,
    )
    ground: str | None = option(
        kinds.choice(("plain", "checked")),
        "For segment, checked fits a surface to the predicted ground and corrects the labels "
        "that disagree with it, and plain does not. The default is checked for outdoor scans "
        "with a ground class.",
        scope=SCENE_CLASSES,
    )
    augment: list[str] | None = option(
        kinds.choices("training.augment:ALL_KINDS", "none"),
        "For scenes, the kinds of augmentation, as in turn,jitter, or none. By default, they are "
        "chosen to suit the data.",
        scope=SCENES,
    )
    points: int = option(
        kinds.whole(16, 100_000),
        "For shapes, the most points that the network sees at a time. The default is 1024 for "
        "classify, and otherwise 2048.",
        scope=SHAPES,
    )
    sampling: list[str] = option(
        kinds.choices("shapes.protocols:PROTOCOLS"),
        "For shapes, the sampling protocols to train with: any of uniform (the default), split, "
        "gradient, lambert and occlusion.",
        ("uniform",),
        SHAPES,
    )
    thinning: float = option(
        kinds.number("SHARE", 0, 0.99),
        "For shapes, the largest share of the points that is dropped at random.",
        0.3,
        SHAPES,
    )
    rotate: str = option(
        kinds.choice("shapes.transforms:ROTATIONS"),
        "For shapes, rotate at random about this axis: x, y, z, any, or none (the default).",
        "none",
        SHAPES,
    )
    stretch: float = option(
        kinds.number("SHARE", 0, 1),
        "For shapes, the largest share by which an axis is stretched at random.",
        0.2,
        SHAPES,
    )
    jitter: float = option(
        kinds.number("SHARE", 0, 0.1),
        "For shapes, the amount of random noise, as a share of the shape's size.",
        0.0,
        SHAPES,
    )
    class_weights: str | dict[int, float] = option(
        kinds.WEIGHTS,
        "How much each class counts in the loss: balanced, which favours rare classes, or equal, "
        "or weights by code, as in 7=4,9=2.",
        "equal",
        CLASSES,
    )
    steps: int | None = option(
        kinds.whole(1, 10**9),
        "The number of steps to train for. The default is 2000, unless minutes are given.",
    )
    minutes: float | None = option(
        kinds.number("N", 1e-9, 1e7),
        "The number of minutes to train for, not counting start-up and validation.",
    )
    batch_points: int = option(
        kinds.whole(100, 20_000_000),
        "The most points in one step of one process. Lower it to use less memory.",
    )
    learning_rate: float = option(
        kinds.number("RATE", 1e-12, 1e12), "The peak learning rate.", 0.006
    )
    optimizer: str | None = option(
        kinds.choice(("adamw", "muon")),
        "The optimiser: adamw (the default) or muon.",
    )
    precision: str = option(
        kinds.choice(("mixed", "float32")),
        "With mixed (the default), a GPU that has bfloat16 trains under autocast. With float32, "
        "it does not.",
        "mixed",
    )
    seed: int = option(
        kinds.whole(0, 2**32 - 1),
        "The seed for the held-out areas, the first weights, the batches and dropout. The "
        "default is 0.",
        0,
    )


OPTIONS = declared(Options)
