"""`pointcarlo evaluate`."""

import json
from typing import Annotated

from typer import Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import print_scores, working


def evaluate(
    data: options.Data,
    model: options.ModelPath,
    classes: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Score only the points of these true classes, as 2,5,6."),
    ] = None,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    label_field: options.LabelField = None,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Print a model's IoU for each class, over all the files.

    Classes are merged and ignored as in training; --merge and --ignore add to that.
    """
    only = options.parse_codes(classes, "--classes") or None
    merges, ignored = options.parse_merges(merge), options.parse_codes(ignore, "--ignore")
    with working(device) as work:
        scores = pc.evaluate(
            data,
            model=model,
            classes=only,
            merge=merges,
            ignore=ignored,
            label_field=label_field,
            tile_size=tile_size,
            columns=columns,
            device=work.device,
            progress=work.progress,
        )._as_json()
    if as_json:
        print(json.dumps(scores))
    else:
        print_scores(scores)
