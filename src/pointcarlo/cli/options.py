"""Options that several commands share."""

import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from pointcarlo import classes
from pointcarlo.tasks.options import OPTIONS

Data = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="Labelled point files, or folders of them.")
]
# Text, since a Path would not tell ./aerial from aerial.
ModelName = Annotated[
    str,
    typer.Option(metavar="PATH", help="A model file, a run folder, or the built-in aerial."),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: the GPU where there is one."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of all random choices.")]
Columns = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="Columns of files without a header, as x,y,z,label."),
]
LabelField = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The field with the true classes, if not classification or label."
    ),
]
Merge = Annotated[
    list[str] | None,
    typer.Option(metavar="CODES=CODE", help="Treat classes as one, as 3,4=5. May be repeated."),
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="CODES", help="Classes to leave out, as 0,64-67.")
]
TileSize = Annotated[
    float | None,
    typer.Option(metavar="METRES", help="A tile's longest side. Default: by the point count."),
]
Units = Annotated[
    str | None,
    typer.Option(
        metavar="UNIT[,UNIT]",
        help="m, cm, mm, ft or us-ft; a second is for heights. Default: the file's, else m.",
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A TOML file of training options. Flags win over it."),
]
Separate = Annotated[
    bool, typer.Option("--separate", help="Take each file alone, with no margin from the others.")
]


def add_training_flags(command: Any, names: Iterable[str], *, after: str) -> None:
    """Shows Typer a flag for each of these options, in place of the command's `**flags`."""
    *own, _ = inspect.signature(command).parameters.values()
    place = 1 + [parameter.name for parameter in own].index(after)
    added = []
    for name in names:
        kind, text = OPTIONS[name][:2]
        repeats = " May be repeated." * (kind.flag_type not in (int, float, str))
        spelling = [kind.flag] if kind.flag else []
        option = typer.Option(*spelling, metavar=kind.metavar, help=text + repeats)
        optional = kind.flag_type | None
        flag = Annotated[optional, option]  # type: ignore[valid-type]
        added.append(inspect.Parameter(name, own[0].kind, default=None, annotation=flag))
    command.__signature__ = inspect.Signature([*own[:place], *added, *own[place:]])


def parsed(parse: Callable[[Any], Any], value: Any, name: str, flag: str | None = None) -> Any:
    """A flag's value as a keyword takes it. None if the flag is not given."""
    try:
        return None if value in (None, [], ()) else parse(value)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag or f"--{name}") from None


def codes(texts: list[str] | None, name: str) -> list[int]:
    return parsed(classes.parse_codes, texts, name) or []


def sets(texts: list[str] | None) -> dict[int, list[int]] | None:
    return parsed(classes.parse_sets, texts, "either")


def merges(texts: list[str] | None) -> dict[int, int]:
    return parsed(classes.parse_merges, texts, "merge") or {}


def parse_shard(text: str | None) -> tuple[int, int]:
    """`2/8` gives (2, 8)."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "1/1" if text is None else text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise typer.BadParameter(f"{text!r} is not I/N with I from 1 to N", param_hint="--shard")
    return int(match[1]), int(match[2])
