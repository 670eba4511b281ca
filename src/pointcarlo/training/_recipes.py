"""Each task's and each network's defaults."""

import inspect
from collections.abc import Mapping
from typing import Any

from pointcarlo.models._description import NETWORKS
from pointcarlo.training._options import Options

_DEFAULT_STEPS = 2000
_EVERY_TASK = {"precision": "mixed", "seed": 0}
_SHAPES = {
    "learning_rate": 0.004,
    "sampling": ["uniform"],
    "thinning": 0.3,
    "rotate": "none",
    "stretch": 0.2,
    "jitter": 0.0,
}
_TASKS: dict[str, dict[str, Any]] = {
    "segment": {"learning_rate": 0.006, "class_weights": "balanced"},
    "classify": {**_SHAPES, "points": 1024, "jitter": 0.005, "class_weights": "equal"},
    "parts": {**_SHAPES, "points": 2048, "jitter": 0.002, "class_weights": "equal"},
    "normals": {**_SHAPES, "points": 2048, "thinning": 0.15, "learning_rate": 0.006},
}
_BATCH_POINTS = {"cpu": (40_000, 16_384), "cuda": (200_000, 65_536)}  # scenes, shapes

_ANY_TASK = {"network", "width", "weighting", "inputs", "columns", "validation", "start_from"}
_ANY_TASK |= {"steps", "minutes", "batch_points"}
_LABELS = {"label_field", "merge", "ignore"}
_OWN_OPTIONS = {"segment": {*_LABELS, "spacing", "units"}, "parts": _LABELS}
# What a model to be fine-tuned has settled.
_STRUCTURE = ("network", "width", "weighting", "inputs", "spacing")

# The finest of the paper's levels for rooms, from which crops and margins follow.
_ROOM_SPACING = 0.1
# The paper's dropout, in the recipes that it gives for its results.
_BOTH_DROPOUTS = {"dropout": 0.2, "head_dropout": 0.5}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "Encoder": {"head_dropout": 0.5},
    "MCClassS": {"head_dropout": 0.5},
    "MCClass": _BOTH_DROPOUTS,
    "MCClassH": _BOTH_DROPOUTS,
    "MCSeg": {"head_dropout": 0.5},
}
_SHAPE_LEVELS = {
    "classify": [0.05, 0.1, 0.2],
    "parts": [0.03, 0.06, 0.12, 0.24],
    "normals": [0.02, 0.05, 0.12, 0.3],
}
_SCENE_LEVELS = (1, 2, 4, 8)


def check_task(task: str) -> None:
    if task not in NETWORKS:
        raise ValueError(f"task must be one of {', '.join(NETWORKS)}, not {task!r}")


def with_defaults(
    task: str, given: Mapping[str, Any], device_type: str, spacing: float | None
) -> dict[str, Any]:
    """`spacing` is the one that the data set's layout suggests. Without it, none is chosen."""
    values = {**_EVERY_TASK, **_TASKS[task]}
    usable = {*values, *_ANY_TASK, *_OWN_OPTIONS.get(task, ())}
    if unusable := sorted(given.keys() - usable):
        raise ValueError(f"{unusable[0]} does not apply to the task {task}")
    values["batch_points"] = _BATCH_POINTS[device_type][task != "segment"]
    if "minutes" not in given:
        values["steps"] = _DEFAULT_STEPS
    if "start_from" in given:
        if settled := [name for name in _STRUCTURE if name in given]:
            raise ValueError(f"{settled[0]} cannot be chosen: the model to start from decides it")
        values.pop("points", None)
        return {**values, **given}

    network = given.get("network", next(iter(NETWORKS[task])))
    if network not in NETWORKS[task]:
        choices = ", ".join(NETWORKS[task])
        raise ValueError(f"network must be one of {choices} for {task}, not {network!r}")
    parameters = inspect.signature(NETWORKS[task][network]).parameters
    values |= {name: parameters[name].default for name in ("width", "weighting")}
    if task == "segment":
        if spacing := spacing if network == "UNet" else _ROOM_SPACING:
            values["spacing"] = spacing
    else:
        values["inputs"] = [] if _is_from_paper(network) else ["x", "y", "z"]
        if network == "UNet":
            values["width"] = 64
    return {**values, "network": network, **given}


def network_arguments(task: str, options: Options) -> dict[str, object]:
    arguments = {"width": options.width, "weighting": options.weighting}
    if not _is_from_paper(options.network):
        scene_levels = [level * options.spacing for level in _SCENE_LEVELS]
        arguments["spacings"] = _SHAPE_LEVELS.get(task, scene_levels)
    return arguments | _ARGUMENTS.get(options.network, {})


def _is_from_paper(network: str) -> bool:
    return network.startswith("MC")
