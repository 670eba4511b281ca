"""The kinds of value that a training option may have."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pointcarlo._classes import parse_codes, parse_merges


class UnfitError(Exception):
    """Says what a value must be."""


class Kind(NamedTuple):
    metavar: str
    flag_type: Any
    """A list, if the flag may be repeated."""
    check: Callable[[Any], Any]
    """Gives a keyword's or a TOML key's value in its one form."""
    parse: Callable[[Any], Any] = lambda value: value
    """Turns the flag's value into the keyword's."""
    is_path: bool = False


def whole(least: int, most: int) -> Kind:
    def check(value: Any) -> int:
        if (
            isinstance(value, bool)
            or not isinstance(value, Integral)
            or not least <= int(value) <= most
        ):
            raise UnfitError(f"a whole number from {least:,} to {most:,}")
        return int(value)

    return Kind("N", int, check)


def number(metavar: str, least: float, most: float) -> Kind:
    def check(value: Any) -> float:
        given = (
            float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        )
        if not least <= given <= most:
            raise UnfitError(f"a number from {least:g} to {most:g}")
        return given

    return Kind(metavar, float, check)


def choice(among: str | tuple[str, ...], *more: str) -> Kind:
    """A text names the choices as "module:NAME", which is imported only when a value is given."""

    def check(value: Any) -> str:
        choices = (
            *(resolve_name(f"pointcarlo.{among}") if isinstance(among, str) else among),
            *more,
        )
        if value not in choices:
            raise UnfitError(f"one of {', '.join(choices)}")
        return str(value)

    return Kind("NAME", str, check)


def choices(among: str, *alone: str) -> Kind:
    """One or more of them, or else one of `alone`."""

    def check(value: Any) -> list[str]:
        names = [choice(among, *alone).check(name.lower()) for name in _names(value) or [""]]
        if len(names) > 1 and (lone := set(alone).intersection(names)):
            raise UnfitError(f"{lone.pop()} alone, or names without it")
        return names

    return Kind("NAMES", str, check)


def each(convert: Callable[[Any], Any], value: Any) -> list[Any]:
    is_one = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return [convert(item) for item in ([value] if is_one else value)]


def is_shipped_model(value: object) -> bool:
    return value == resolve_name("pointcarlo.checkpoint.model:AERIAL")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise UnfitError("a name")
    return value


def _names(value: Any) -> list[str]:
    return each(_text, value.replace(",", " ").split() if isinstance(value, str) else value)


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UnfitError("a path")
    return str(Path(value).expanduser().absolute())


def _units(value: Any) -> str:
    from pointcarlo.io._units import parse_units

    parse_units(text := ",".join(_names(value)).lower())
    return text


_code = whole(-(2**31), 2**31 - 1).check


def _merges(value: Any) -> dict[int, int]:
    try:
        if isinstance(value, Mapping):  # TOML's keys are text
            return {_code(int(k) if isinstance(k, str) else k): _code(v) for k, v in value.items()}
    except ValueError:
        pass
    raise UnfitError("a table of codes and new codes, such as {3 = 5, 4 = 5}")


NAME = Kind("NAME", str, _text)
NAMES = Kind("NAMES", str, _names)
UNITS = Kind("UNIT[,UNIT]", str, _units)
CODES = Kind("CODES", list[str], lambda value: sorted(set(each(_code, value))), parse_codes)
MERGES = Kind("CODES=CODE", list[str], _merges, parse_merges)
PATHS = Kind("PATH", list[Path], lambda value: each(_path, value), is_path=True)
# The flag is text, since a Path would not tell ./aerial from aerial.
MODEL = Kind("PATH", str, lambda v: v if is_shipped_model(v) else _path(v), is_path=True)
