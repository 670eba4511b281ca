"""`pointcarlo evaluate`."""

import json
from typing import Annotated

from typer import Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import working
from pointcarlo.cli._tables import print_protocols, print_scores
from pointcarlo.tasks import task_named


def evaluate(
    data: options.Data,
    model: options.ModelName = "aerial",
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
    label_field: options.LabelField = None,
    separate: options.Separate = False,
    units: options.Units = None,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Print a model's scores, over all the files.

    Classes are merged and ignored as in training; --merge and --ignore add to that.
    """
    codes = {
        "classes": options.codes(classes, "classes") or None,
        "ignore": options.codes(ignore, "ignore"),
    }
    arguments = locals() | codes | {"merge": options.merges(merge)}
    from pointcarlo.datasets.catalogue import entries_to_score
    from pointcarlo.inference._evaluate import possible_protocols
    from pointcarlo.tasks.prediction import Request

    with working(device) as work:
        loaded = pc.load(model)
        task = task_named(loaded.task)
        request, entries = task.check(Request.of(arguments)), entries_to_score(data, split)
        names = possible_protocols(loaded, entries, columns) if protocols else ["uniform"]
        found = task.evaluate(loaded, request, entries, names, work.device, work.progress)
    scores = {name: each._as_json() for name, each in found.items()}
    result = scores if protocols else scores["uniform"]
    if as_json:
        print(json.dumps(result))
    else:
        (print_protocols if protocols else print_scores)(task, result)
