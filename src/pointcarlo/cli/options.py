"""Options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from pointcarlo import classes
from pointcarlo.options import Option, with_options
from pointcarlo.options.kinds import Kind

Command = TypeVar("Command", bound=Callable[..., None])

Data = Annotated[
    list[Path], typer.Argument(metavar="DATA", help="Labelled point files, or folders of them.")
]
# This is text, since a Path would not tell ./aerial from aerial.
ModelName = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="A model file or a run folder. The default is the shipped model, aerial.",
    ),
]
Device = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Run on cpu, cuda or cuda:N. The default is the GPU, if there is one."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed for all random choices.")]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES", help="The column names of files without a header, as in x,y,z,label."
    ),
]
LabelField = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The field that holds the true classes. The default is classification or label.",
    ),
]
Merge = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CODES=CODE", help="Treat several classes as one, as in 3,4=5. May be repeated."
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CODES", help="Leave out the points of these true classes, as in 0,64-67."
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Read training options from this TOML file. Flags override it."
    ),
]


def flags(options: Mapping[str, Option], *, after: str) -> Callable[[Command], Command]:
    """Shows Typer a flag for each of these options, in place of the command's `**flags`."""

    def decorate(command: Command) -> Command:
        added = []
        for name, (kind, text, *_) in options.items():
            is_switch = kind.flag_type is bool
            repeats = " May be repeated." * (kind.flag_type not in (bool, int, float, str))
            spelling = [_flag(name, kind)] if kind.flag or is_switch else []
            option = typer.Option(*spelling, metavar=kind.metavar or None, help=text + repeats)
            typed = kind.flag_type if is_switch else kind.flag_type | None
            added.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=False if is_switch else None,
                    annotation=Annotated[typed, option],
                )
            )
        vars(command)["__signature__"] = with_options(command, added, after)
        return command

    return decorate


def as_keywords(options: Mapping[str, Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags' values as the keywords of the same names take them."""
    kinds = {name: options[name].kind for name in values}
    return {name: parsed(k.parse, values[name], _flag(name, k)) for name, k in kinds.items()}


def _flag(name: str, kind: Kind) -> str:
    return kind.flag or f"--{name.replace('_', '-')}"


def parsed(parse: Callable[[Any], Any], value: Any, flag: str) -> Any:
    """Returns None if the flag is not given."""
    try:
        return None if value in (None, [], ()) else parse(value)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def codes(texts: list[str] | None, name: str) -> list[int]:
    return parsed(classes.parse_codes, texts, f"--{name}") or []


def merges(texts: list[str] | None) -> dict[int, int]:
    return parsed(classes.parse_merges, texts, "--merge") or {}
