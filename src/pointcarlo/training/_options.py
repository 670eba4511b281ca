"""The options that decide a run's result: their checks, and their form in a TOML file."""

import difflib
import json
import math
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from pointcarlo.checkpoint import AERIAL
from pointcarlo.data._entry import read_text
from pointcarlo.data._protocols import PROTOCOLS
from pointcarlo.data._transforms import ROTATIONS
from pointcarlo.io._errors import FileError, PathName
from pointcarlo.io._units import parse_units
from pointcarlo.models._classes import Relabelling
from pointcarlo.ops.density.api import WEIGHTINGS


@dataclass(frozen=True, kw_only=True)
class Options:
    """`train` describes them. Those that the task has no use for keep these values."""

    network: str = ""
    width: int = 0
    weighting: str = ""
    start_from: str | None = None
    validation: list[str] | None = None
    label_field: str | None = None
    merge: dict[int, int] | None = None
    ignore: list[int] | None = None
    inputs: list[str] | None = None
    columns: list[str] | None = None
    units: str | None = None
    spacing: float = 0.0
    points: int = 0
    sampling: list[str] | None = None
    thinning: float = 0.0
    rotate: str = "none"
    stretch: float = 0.0
    jitter: float = 0.0
    class_weights: str = "equal"
    steps: int | None = None
    minutes: float | None = None
    batch_points: int
    learning_rate: float
    precision: str
    seed: int

    def relabelling(self, otherwise: Relabelling) -> Relabelling:
        """A code that these options name no longer gets what `otherwise` does with it."""
        named = {*(self.ignore or ()), *(self.merge or ()), *(self.merge or {}).values()}
        merge = {old: new for old, new in otherwise.merge if old not in named}
        ignore = [code for code in otherwise.ignore if code not in named]
        return Relabelling.of(
            merge if self.merge is None else self.merge,
            ignore if self.ignore is None else self.ignore,
        )


class _UnfitError(Exception):
    """Says what a value must be."""


def _whole(least: int, most: int, value: object) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise _UnfitError(f"a whole number from {least:,} to {most:,}")
    return int(value)


def _number(least: float, most: float, value: object) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not least <= number <= most:
        raise _UnfitError(f"a number from {least:g} to {most:g}")
    return number


def _choice(choices: tuple[str, ...], value: object) -> str:
    if value not in choices:
        raise _UnfitError(f"one of {', '.join(choices)}")
    return str(value)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise _UnfitError("a name")
    return value


def _path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise _UnfitError("a path")
    return str(Path(value).expanduser().absolute())


def _each(convert: Callable[[Any], Any], value: object) -> list[Any]:
    is_one = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return [convert(item) for item in ([value] if is_one else value)]  # type: ignore[attr-defined]


def _names(value: object) -> list[str]:
    return _each(_text, value.replace(",", " ").split() if isinstance(value, str) else value)


def _units(value: object) -> str:
    parse_units(text := ",".join(_names(value)).lower())
    return text


def _protocols(value: object) -> list[str]:
    return [_choice(PROTOCOLS, name) for name in _names(value) or [""]]


_code = partial(_whole, -(2**31), 2**31 - 1)


def _merges(value: object) -> dict[int, int]:
    try:
        if isinstance(value, Mapping):  # TOML's keys are text
            return {_code(int(k) if isinstance(k, str) else k): _code(v) for k, v in value.items()}
    except ValueError:
        pass
    raise _UnfitError("a table of codes and new codes, such as {3 = 5, 4 = 5}")


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "network": _text,
    "width": partial(_whole, 2, 512),
    "weighting": partial(_choice, WEIGHTINGS),
    "start_from": lambda value: value if value == AERIAL else _path(value),
    "validation": partial(_each, _path),
    "label_field": _text,
    "merge": _merges,
    "ignore": lambda value: sorted(set(_each(_code, value))),
    "inputs": _names,
    "columns": _names,
    "units": _units,
    "spacing": partial(_number, 1e-9, 1e9),
    "points": partial(_whole, 16, 100_000),
    "sampling": _protocols,
    "thinning": partial(_number, 0, 0.99),
    "rotate": partial(_choice, ROTATIONS),
    "stretch": partial(_number, 0, 1),
    "jitter": partial(_number, 0, 0.1),
    "class_weights": partial(_choice, ("balanced", "equal")),
    "steps": partial(_whole, 1, 10**9),
    "minutes": partial(_number, 1e-9, 1e7),
    "batch_points": partial(_whole, 100, 20_000_000),
    "learning_rate": partial(_number, 1e-12, 1e12),
    "precision": partial(_choice, ("mixed", "float32")),
    "seed": partial(_whole, 0, 2**32 - 1),
}
NAMES = tuple(_CHECKS)


def checked(values: Mapping[str, object]) -> dict[str, Any]:
    """The values that are not None, each in its one form."""
    result = {}
    for name, value in values.items():
        if name not in _CHECKS:
            hint = "".join(
                f"; did you mean {n}?" for n in difflib.get_close_matches(name, NAMES, 1)
            )
            raise ValueError(f"{name!r} is not an option of a run{hint}")
        try:
            if value is not None:
                result[name] = _CHECKS[name](value)
        except _UnfitError as need:
            raise ValueError(f"{name} must be {need}, not {value!r}") from None
    return result


def read_toml(path: Path) -> dict[str, Any]:
    """Names may be spelt as flags are. Paths start from the file's folder."""
    text = read_text(path)
    try:
        entries = tomllib.loads(text)
        values = {name.replace("-", "_"): value for name, value in entries.items()}
        if len(values) < len(entries):
            raise ValueError("an option is given twice, once with - and once with _")
        checked(values)
    except ValueError as error:
        raise FileError(path, str(error)) from None

    def beside(name: str) -> Path:
        return path.parent / Path(name).expanduser()

    if values.get("start_from", AERIAL) != AERIAL:
        values["start_from"] = beside(values["start_from"])
    if "validation" in values:
        values["validation"] = _each(beside, values["validation"])
    return checked(values)


def as_toml(values: Mapping[str, Any]) -> str:
    def written(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{old} = {new}" for old, new in value.items()) + "}"
        return json.dumps(value, ensure_ascii=False)

    return "".join(f"{name} = {written(values[name])}\n" for name in NAMES if name in values)


def given_options(arguments: Mapping[str, object], config: PathName | None) -> dict[str, Any]:
    """Arguments win over the file."""
    return {**(read_toml(Path(config)) if config is not None else {}), **checked(arguments)}
