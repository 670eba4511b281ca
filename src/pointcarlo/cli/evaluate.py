"""`pointcarlo evaluate`."""

import json
from typing import Annotated

from typer import Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import working
from pointcarlo.cli._tables import print_protocols, print_scores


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
    units: options.Units = None,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Print a model's scores, over all the files.

    Classes are merged and ignored as in training; --merge and --ignore add to that.
    """
    only = set(options.parse_codes(classes, "--classes")) or None
    merges, ignored = options.parse_merges(merge), options.parse_codes(ignore, "--ignore")
    from pointcarlo.data._catalogue import entries_to_score
    from pointcarlo.inference._evaluate import Evaluation
    from pointcarlo.models._classes import Relabelling

    with working(device) as work:
        evaluation = Evaluation(
            pc.load(model),
            seed=seed,
            classes=only,
            further=Relabelling.of(merges, ignored),
            label_field=label_field,
            units=units,
            tile_size=tile_size,
            columns=columns,
            device=work.device,
            progress=work.progress,
        )
        entries = entries_to_score(data, split)
        names = evaluation.possible_protocols(entries) if protocols else ["uniform"]
        scores = {name: each._as_json() for name, each in evaluation.scores(entries, names).items()}
    result = scores if protocols else scores["uniform"]
    if as_json:
        print(json.dumps(result))
    else:
        (print_protocols if protocols else print_scores)(evaluation.model.task, result)
