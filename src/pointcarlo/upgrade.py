"""Upgrades what earlier versions stored, as it is loaded. No other module knows of old formats.

| Version | Model file | Run folder | Checkpoint | Completion record |
|---|---|---|---|---|
| 0.1.0 | 1 | 1 | 1 | a digest, without a version |
| 0.2.0 | 1 | 2 | 1 | a digest |

This module works on plain JSON values, and imports the rest of the package only by name.
"""

import hashlib
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

Json = dict[str, Any]


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


# The shipped models. Records and checkpoints hold only digests of them.


class _Aerial(NamedTuple):
    weights: str
    checksums: tuple[str, ...]
    """Those of its file, and of a copy that `Model.save` wrote."""
    config: Json


def _aerial_config(arguments: Json, setup: Json, scaling: list[float], **rest: Any) -> Json:
    names, cells = ("return_number", "number_of_returns"), rest.pop("height_cells")
    fields = [
        {"name": name, "offset": offset, "scale": scale, "default": 0.0}
        for name, offset, scale in zip(names, scaling[::2], scaling[1::2], strict=True)
    ]
    return {
        "task": "segment",
        "network": "UNet",
        "arguments": {"width": 32, **arguments},
        "setup": {"units": "metre", "spacing": 0.5, "decimals": 3, "margin": 20.0, **setup},
        "inputs": {"fields": fields, "height_cells": cells, "height_scale": 0.25},
        "label_field": "classification",
        **rest,
    }


_AERIALS = {
    "0.1.0": _Aerial(
        "136e77383147b3559f9b937721dadc05ed954173ea942112f2a2c502c399a40c",
        ("a53da934c0e0abbe305df8481a905918b8075c4e1a6c8f59f3d504144c084248",),
        _aerial_config(
            {"weighting": "normalized", "spacings": [0.5, 1.0, 2.0, 4.0]},
            {},
            [1.4045486672485084, 0.849092965515604, 1.8230787060220623, 1.2385783052665884],
            height_cells=[1.0, 4.0, 12.0],
            codes=[1, 2, 5, 6],
            names=["unclassified", "ground", "vegetation", "building"],
            relabelling={"merge": [[3, 5], [4, 5]], "ignore": [0, 9, 17, 64, 65, 66, 67]},
        ),
    ),
    "0.2.0": _Aerial(
        "019d997ce3372fff81d4c5cb7f25757492e35b2fc6eb34e63d7f9c98a4d8f2b7",
        (
            "9704c0a1b38de4aaf8e095bf8a9c97b96e297b1f69e49767c1da9b3d62dae491",
            "feb57e4e4c86120d83b76603d1ed7006d9dccfc2153fb433b16673353e9e4bfc",
        ),
        _aerial_config(
            {"weighting": "average", "spacings": [0.5, 1.0, 2.0, 4.0, 8.0, 16.0]}
            | {"upright": True, "fine_levels": 4},
            {"context": 80.0, "checked_ground": True},
            [1.2838925813385138, 0.6705985217673324, 1.5696366421898318, 0.9897747284747788],
            height_cells=[],
            codes=[1, 2, 5, 6, 7, 17],
            names=["unclassified", "ground", "vegetation", "building", "low noise", "bridge deck"],
            relabelling={
                "merge": [[3, 5], [4, 5], [14, 1], [18, 7]],
                "ignore": [0, 9, 64, 65, 66, 67],
            },
        ),
    ),
}


# Model files.


def model_config(config: Json, version: int, checksum: str) -> Json:
    """Returns the config of a model file of any format as today's format has it."""
    if version >= 2:
        return config
    if any(checksum in aerial.checksums for aerial in _AERIALS.values()):
        # Its sets of classes were dropped, and its warnings added, only when it was loaded by name.
        config = config | {
            "name": "aerial",
            "setup": config["setup"] | {"airborne": True},
            "relabelling": config["relabelling"] | {"either": []},
        }
    return {"outputs": _stated_outputs(config)} | config


def _stated_outputs(config: Json) -> int:
    """Older files of normals do not state their outputs; they have 3."""
    return config.get("outputs") or (0 if config["codes"] else 3)


_CONFIG_KEYS = "task network arguments setup inputs label_field codes names relabelling"
_SETUP_KEYS = (
    "units spacing decimals margin context checked_ground "
    "points takes_positions takes_normals categories owners"
)


def _as_format_1(config: Json) -> Json:
    """Returns a config as the earlier versions wrote it, since their digests are of that text."""

    def only(entries: Json, keys: str) -> Json:
        optional = ("either", "outputs", "settings", "context", "checked_ground")
        present = (key for key in keys.split() if key in entries)
        return {key: entries[key] for key in present if entries[key] or key not in optional}

    fields = [only(each, "name offset scale default") for each in config["inputs"]["fields"]]
    more = " outputs settings" if config["task"] == "regress" else ""
    return only(config, _CONFIG_KEYS + more) | {
        "setup": only(config["setup"], _SETUP_KEYS),
        "inputs": only(config["inputs"], "fields height_cells height_scale") | {"fields": fields},
        "relabelling": only(config["relabelling"], "merge ignore either"),
    }


# Completion records.


def record(stored: Json, planned: Json | None) -> Json:
    """Returns a completion record in today's form.

    An older one has only a digest of its work. It gets the `planned` work if that, or the same
    work by an earlier shipped model, has this digest.
    """
    if "job" not in stored:
        return stored
    upgraded = {"version": "0.1.0", "work": {}} | stored
    if planned is None:
        return upgraded
    models = [planned["model"]]
    if planned["model"]["config"].get("name") == "aerial":
        models += [
            {"weights": aerial.weights, "config": aerial.config | {"name": "aerial"}}
            for aerial in _AERIALS.values()
        ]
    for model in models:
        if stored["job"] in _digests_of(planned | {"model": model}):
            return upgraded | {"work": planned | {"model": model}}
    return upgraded


def _digests_of(work: Json) -> Iterator[str]:
    """Yields a digest for each way in which the work's options may have been spelt."""
    model, get = work["model"], work["options"].get
    later = {name: get(name) for name in ("lock", "height", "vegetation") if get(name)}
    columns = [get("columns"), ",".join(get("columns") or ())]
    fields = [get("field"), *[None] * (model["config"]["task"] == "regress")]
    keep = get("keep") if isinstance(get("keep"), list) else []
    for names, field in itertools.product(columns, fields):
        settings = [model["weights"], json.dumps(_as_format_1(model["config"]))]
        settings += [[names, get("units"), keep], [field, get("confidence")]]
        yield _sha256([_sha256([*settings, *[later] * bool(later)]), *work["input"]])


# Run folders.


def _start_config(name: str, run_version: int) -> Json | None:
    """Returns the config of the shipped model that an older run was started from, if any."""
    if name.endswith("aerial-1") or (name == "aerial" and run_version == 1):
        return _AERIALS["0.1.0"].config
    return _AERIALS["0.2.0"].config if name == "aerial" else None


class OldRun(NamedTuple):
    """What an older checkpoint's config is recovered from.

    Attributes:
        start_from: That option of the run.
        files: The data's files.
        contents: What a checkpoint of today compares of the data.
        saved: The config of the run's latest model, if that file exists.
        derive: Prepares the data as for a new run, and returns that config and the start's. It
            is given the start's config if that was a shipped model.
    """

    version: int
    start_from: str | None
    files: list[Path]
    contents: list[Any]
    saved: Json | None
    derive: Callable[[Json | None], tuple[Json, Json | None]]


def checkpoint(state: Json, run: Callable[[], OldRun]) -> Json:
    """Returns a checkpoint's state in today's form, with its `config` and its `data`'s digest.

    An older one has a single digest of both. If no config fits it, the data has changed, and
    `data` is empty.
    """
    if "fingerprint" not in state:
        return state
    old = run()
    sizes = [(file.name, file.stat().st_size) for file in old.files]
    facts = sizes if old.version == 1 else old.contents
    shipped = _start_config(old.start_from or "", old.version)
    for config in [old.saved] if old.saved else _earlier_configs(*old.derive(shipped)):
        if _sha256([facts, json.dumps(_as_format_1(config))]) == state["fingerprint"]:
            config = config | {"outputs": _stated_outputs(config)}
            return state | {"config": config, "data": _sha256(old.contents)}
    return state | {"config": None, "data": ""}


def _earlier_configs(derived: Json, start: Json | None) -> Iterator[Json]:
    """Yields the configs that earlier rules may have derived, where today's give `derived`."""
    if "margin" not in derived["setup"]:
        yield derived
        return
    spacing = derived["setup"]["spacing"]
    heights = [[cell * spacing for cell in (2, 8, 24)], []]
    inputs = [
        derived["inputs"] | {"height_cells": cells, "skips_strays": False} for cells in heights
    ]
    relabellings = [derived["relabelling"], *([start["relabelling"]] if start else [])]
    for each, relabelling, checked in itertools.product(inputs, relabellings, (False, True)):
        base = derived | {"inputs": each, "relabelling": relabelling}
        base["setup"] = derived["setup"] | {"checked_ground": checked}
        for codes in _earlier_codes(derived["codes"], start["codes"] if start else []):
            standard = [_standard_name(code, relabelling["merge"]) for code in codes]
            for names in (derived["names"], standard, [""] * len(codes)):
                yield base | {"codes": codes, "names": names}


def _earlier_codes(codes: Sequence[int], known: Sequence[int]) -> Iterator[list[int]]:
    """Version 0.1.0 learnt -1 as a class, and dropped the start's classes that the data lacked."""
    doubtful = [-1, *known][:12]
    for count in range(len(doubtful) + 1):
        for changed in itertools.combinations(doubtful, count):
            yield sorted(set(codes).symmetric_difference(changed))


def _standard_name(code: int, merge: Sequence[Sequence[int]]) -> str:
    relabelling = import_module("pointcarlo.classes").Relabelling
    return relabelling(tuple(map(tuple, merge))).standard_name(code)


# Pickles.


def restore(instance: Any, state: Json) -> None:
    """The `__setstate__` of the public classes whose attributes have changed."""
    state = {_ATTRIBUTES.get(name, name): value for name, value in state.items()}
    kind = type(instance).__name__
    if kind == "Config":
        state = {"settings": {}} | state | {"outputs": _stated_outputs(state)}
    elif kind == "Model" and state.pop("_is_aerial", False):
        object.__setattr__(state["_config"], "name", "aerial")
        object.__setattr__(state["_config"].setup, "airborne", True)
    elif kind == "Neighbors":
        state = {"_radius_per": 0} | state  # 0.1.0 had one radius for each cloud
    elif kind in ("Scores", "FileResult", "Crops"):
        state = {**vars(type(instance)(**state))}  # which adds the later attributes
    vars(instance).update(state | {name: {} for name in _CACHES if name in state})


_ATTRIBUTES = {"_ruler": "_scale", "_description": "_config"}
_CACHES = ("_derived", "_layouts", "_sorted")


class _Dropped:
    """Stands in for what older pickles have in their caches, which `restore` empties."""

    def __new__(cls, *contents: object) -> "_Dropped":
        return super().__new__(cls)


# Each old module, with today's paths of the classes that it had. None is a cache's class.
MOVED: dict[str, dict[str, str | None]] = {
    "_classes": {"Relabelling": "classes.Relabelling"},
    "checkpoint": {"Model": "Model"},
    "checkpoint.config": {
        name: f"model_file.config.{name}" for name in ("Config", "SceneSetup", "ShapeSetup")
    },
    "checkpoint.inputs": {name: f"model_file.inputs.{name}" for name in ("InputField", "Inputs")},
    "checkpoint.model": {"Model": "Model"},
    "evaluation.scores": {"Scores": "Scores"},
    "inference._labeller": {"FileResult": "FileResult"},
    "inference._predict": {"Prediction": "Prediction"},
    "inference._scores": {"Scores": "Scores"},
    "inference._shape_scores": {"PartScores": "PartScores", "NormalScores": "NormalScores"},
    "inference._survey": {"FileResult": "FileResult"},
    "io._errors": {"FileError": "io.FileError"},
    "io._scan": {"Scan": "io.Scan"},
    "models._classes": {"Relabelling": "classes.Relabelling"},
    "models._description": {
        "Description": "model_file.config.Config",
        "SceneSetup": "model_file.config.SceneSetup",
        "ShapeSetup": "model_file.config.ShapeSetup",
    },
    "models._inputs": {name: f"model_file.inputs.{name}" for name in ("InputField", "Inputs")},
    "ops._rows": {"Rows": None},
    "ops._weights": {"PairWeights": None},
    "ops.grid.layout": {"Layout": None, "SortedPoints": None},
    "ops.grid.ruler": {"Ruler": "ops.grid.scale.LengthScale"},
    "tasks.prediction": {"Prediction": "Prediction"},
}
# These modules have only lost their underscore.
_NETWORK_MODULES = "blocks classification encoder normals segmentation table unet"
RENAMED = {f"models._{name}": f"models.{name}" for name in _NETWORK_MODULES.split()}
_OLD_PACKAGES = ("checkpoint", "evaluation", "inference")
_PACKAGE = "pointcarlo."


class _OldModules:
    """An import finder and loader. It is asked last, so a module that exists wins."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        old = name.removeprefix(_PACKAGE)
        if name.startswith(_PACKAGE) and old in (*MOVED, *RENAMED, *_OLD_PACKAGES):
            # importlib.abc, which has the loader's base class, is slow to import.
            return ModuleSpec(name, self, is_package=old in _OLD_PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PACKAGE)
        if old in RENAMED:
            names = vars(import_module(_PACKAGE + RENAMED[old])).items()
            vars(module).update({name: value for name, value in names if name[:2] != "__"})
        for old_name, path in MOVED.get(old, {}).items():
            home, _, name = f"{_PACKAGE}{path}".rpartition(".")
            setattr(module, old_name, getattr(import_module(home), name) if path else _Dropped)


sys.meta_path.append(_OldModules())
