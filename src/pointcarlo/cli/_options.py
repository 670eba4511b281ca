"""Options that several commands share, and the syntax of class codes."""

import re
from pathlib import Path
from typing import Annotated

import typer

_MAX_CODES_IN_RANGE = 65_536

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
Network = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A network of pointcarlo.models, as UNet or MCClassH."),
]
Width = Annotated[int | None, typer.Option(metavar="N", help="The finest level's channels.")]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Steps to train for. Default: 2000.")]
BatchPoints = Annotated[int | None, typer.Option(metavar="N", help="The most points in one step.")]


def parse_codes(texts: list[str] | None, option: str) -> list[int]:
    """`0,64-66` gives [0, 64, 65, 66]."""
    codes: list[int] = []
    for item in (item for text in texts or [] for item in text.split(",")):
        match = re.fullmatch(r"\s*(-?\d{1,9})(?:-(\d{1,9}))?\s*", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MAX_CODES_IN_RANGE:
            raise typer.BadParameter(
                f"{item!r} is not a class code or a range such as 64-67", param_hint=option
            )
        codes += span
    return codes


def parse_shard(text: str | None) -> tuple[int, int]:
    """`2/8` gives (2, 8)."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "1/1" if text is None else text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise typer.BadParameter(f"{text!r} is not I/N with I from 1 to N", param_hint="--shard")
    return int(match[1]), int(match[2])


def parse_merges(texts: list[str] | None) -> dict[int, int]:
    """`3,4=5` gives {3: 5, 4: 5}."""
    merges: dict[int, int] = {}
    for text in texts or []:
        old, _, new = text.partition("=")
        if not re.fullmatch(r"\s*-?\d{1,9}\s*", new):
            raise typer.BadParameter(f"{text!r} is not of the form 3,4=5", param_hint="--merge")
        for code in parse_codes([old], "--merge"):
            if merges.setdefault(code, int(new)) != int(new):
                raise typer.BadParameter(f"class {code} is merged twice", param_hint="--merge")
    return merges
