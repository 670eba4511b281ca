"""The kinds of value that an option may have."""

import math
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pointcarlo.classes import parse_codes, parse_merges, parse_sets


class InvalidOptionError(Exception):
    """Its text says what the value must be."""


class Kind(NamedTuple):
    metavar: str
    flag_type: Any
    """The type that Typer is told. It is a list if the flag may be repeated."""
    check: Callable[[Any], Any]
    """Returns a keyword's or a TOML key's value in its normal form."""
    parse: Callable[[Any], Any] = lambda value: value
    """Turns the flag's value into the keyword's."""
    flag: str | None = None
    """The flag's spelling, if it differs from the option's name."""


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def whole(least: int, most: int) -> Kind:
    def check(value: Any) -> int:
        if not (_is_number(value, Integral) and least <= value <= most):
            raise InvalidOptionError(f"a whole number from {least:,} to {most:,}")
        return int(value)

    return Kind("N", int, check)


def number(metavar: str, least: float, most: float) -> Kind:
    def check(value: Any) -> float:
        if not (_is_number(value) and least <= value <= most):
            raise InvalidOptionError(f"a number from {least:g} to {most:g}")
        return float(value)

    return Kind(metavar, float, check)


def choice(among: str | tuple[str, ...], *more: str) -> Kind:
    """A text names the choices as "module:NAME", which is imported only when a value is given."""

    def check(value: Any) -> str:
        names = resolve_name(f"pointcarlo.{among}") if isinstance(among, str) else among
        if value not in (*names, *more):
            raise InvalidOptionError(f"one of {', '.join([*names, *more])}")
        return str(value)

    return Kind("NAME", str, check)


def choices(among: str, *alone: str) -> Kind:
    """Takes one or more of the choices, or else just one of `alone`."""

    def check(value: Any) -> list[str]:
        names = [choice(among, *alone).check(name.lower()) for name in _names(value) or [""]]
        if len(names) > 1 and (lone := set(alone).intersection(names)):
            raise InvalidOptionError(f"either {lone.pop()} alone, or a list without it")
        return names

    return Kind("NAMES", str, check)


def each(convert: Callable[[Any], Any], value: Any) -> list[Any]:
    is_one = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return [convert(item) for item in ([value] if is_one else value)]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidOptionError("a name")
    return value


def _names(value: Any) -> list[str]:
    return each(_text, value.replace(",", " ").split() if isinstance(value, str) else value)


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidOptionError("a path")
    return str(Path(value).expanduser().absolute())


def _input(value: Any) -> str:
    from pointcarlo.catalogue.inputs import starting_from

    _path(value)
    return str(starting_from(Path.cwd(), value))


def _model(value: Any) -> str:
    from pointcarlo.model_file.model import SHIPPED

    return value if isinstance(value, str) and value in SHIPPED else _path(value)


def _units(value: Any) -> str:
    from pointcarlo.io.units import parse_units

    parse_units(text := ",".join(_names(value)).lower())
    return text


_code = whole(-(2**31), 2**31 - 1).check


def _table(convert: Callable[[Any], Any], example: str, value: Any) -> dict[int, Any]:
    if isinstance(value, Mapping):
        with suppress(ValueError):  # TOML's keys are text
            return {_code(int(k) if isinstance(k, str) else k): convert(value[k]) for k in value}
    raise InvalidOptionError(f"a table of codes and {example}")


def _codes(value: Any) -> list[int]:
    return sorted(set(each(_code, value)))


def _weights(value: Any) -> str | dict[int, float]:
    if isinstance(value, str):
        if "=" not in value:
            return choice(("balanced", "equal")).check(value)
        try:
            value = {code: float(n) for code, n in (item.split("=") for item in value.split(","))}
        except ValueError:
            raise InvalidOptionError(
                "balanced, equal, or codes and weights such as 7=4,9=2"
            ) from None
    return _table(number("", 1e-6, 1e6).check, "weights, such as {7 = 4, 9 = 2}", value)


def _storable(value: Any, name: str = "") -> Any:
    """Takes only what both a model's JSON and a run's TOML can hold."""
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(item, name or key) for key, item in value.items()}
    if name and isinstance(value, list | tuple):
        return [_storable(item, name) for item in value]
    if name and isinstance(value, bool | str):
        return value
    if name and isinstance(value, Real) and math.isfinite(value):
        return int(value) if isinstance(value, Integral) else float(value)
    culprit = f" ({name} cannot be stored)" if name else ""
    raise InvalidOptionError(
        f"a table of names and finite numbers, booleans, texts or lists{culprit}"
    )


def _parse_arguments(texts: Iterable[str]) -> dict[str, Any]:
    """A value is read as TOML, or else as text."""
    arguments: dict[str, Any] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not name.isidentifier() or name in arguments:
            raise ValueError(f"{text!r} is not of the form depth=4, or its name is given twice")
        try:
            arguments[name] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            arguments[name] = {"True": True, "False": False}.get(value, value)
    return arguments


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise InvalidOptionError("True or False")
    return bool(value)


def _real(value: Any) -> float:
    if not _is_number(value):
        raise InvalidOptionError("a number")
    return float(value)


SWITCH = Kind("", bool, _switch)
METRES = Kind("METRES", float, _real)
NAME = Kind("NAME", str, _text)
NAMES = Kind("NAMES", str, _names)
UNITS = Kind("UNIT[,UNIT]", str, _units)
CODES = Kind("CODES", list[str], _codes, parse_codes)
MERGES = Kind(
    "CODES=CODE",
    list[str],
    partial(_table, _code, "new codes, such as {3 = 5, 4 = 5}"),
    parse_merges,
)
SETS = Kind(
    "CODE=CODES", list[str], partial(_table, _codes, "lists, such as {100 = [1, 5, 6]}"), parse_sets
)
WEIGHTS = Kind("NAME|CODE=N,...", str, _weights)
ARGUMENTS = Kind("NAME=VALUE", list[str], _storable, _parse_arguments, flag="--argument")
PATHS = Kind("PATH", list[Path], lambda value: each(_input, value))
# The flag is text, since a Path would not tell ./aerial from aerial.
MODEL = Kind("PATH", str, _model)
