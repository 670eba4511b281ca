"""`pointcarlo evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pointcarlo.cli import options
from pointcarlo.cli.console import working
from pointcarlo.cli.paths import expanded
from pointcarlo.cli.tables import print_protocols, print_scores


def evaluate(
    data: options.Data,
    model: options.ModelName = "aerial",
    reference: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH", help="Files with the true classes: scores DATA's own, with no model."
        ),
    ] = None,
    field: Annotated[
        str | None,
        Option(metavar="NAME", help="With --reference, DATA's field of predicted classes."),
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, validation, test or all. Default: test, if it exists."),
    ] = None,
    protocols: Annotated[
        bool, Option("--protocols", help="Print the score under each sampling protocol.")
    ] = False,
    seed: options.Seed = 0,
    classes: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Score only the points of these true classes, as 2,5,6."),
    ] = None,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    either: Annotated[
        list[str] | None,
        Option(metavar="CODE=CODES", help="A label that means one of these, as 100=1,5,6."),
    ] = None,
    per_file: Annotated[bool, Option("--per-file", help="Also give each file's scores.")] = False,
    label_field: options.LabelField = None,
    separate: options.Separate = False,
    units: options.Units = None,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Print a model's scores over all the files, or those of their classes against a reference.

    Classes are merged and ignored as in training; --merge and --ignore add to that.
    """
    codes = {
        "classes": options.codes(classes, "classes") or None,
        "ignore": options.codes(ignore, "ignore"),
    }
    arguments = locals() | codes | {"merge": options.merges(merge), "either": options.sets(either)}
    from pointcarlo.pipeline.evaluate import score
    from pointcarlo.tasks.prediction import Request

    paths, truth, names = (
        expanded(data),
        expanded(reference or ()) or None,
        None if protocols else ["uniform"],
    )
    with working("cpu" if truth else device, names_device=not truth) as work:
        task, found = score(
            paths, model, truth, split, names, Request.of(arguments), work.device, work.progress
        )
    scores = {name: each._as_json() for name, each in found.items()}
    result = scores if protocols else scores["uniform"]
    if as_json:
        print(json.dumps(result))
    else:
        (print_protocols if protocols else print_scores)(task, result)
