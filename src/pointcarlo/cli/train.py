"""`pointcarlo train`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import print_scores, working

app = typer.Typer(help="Learn a model from labelled files.", rich_markup_mode=None)


@app.command()
def segment(
    data: options.Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its record.")],
    validation: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="A file or folder to validate on. May be repeated. Default: held-out areas.",
        ),
    ] = None,
    label_field: options.LabelField = None,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    inputs: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="Fields to learn from, as red,green,blue, or '' for geometry alone. "
            "Default: the return numbers, where the files have them.",
        ),
    ] = None,
    columns: options.Columns = None,
    spacing: Annotated[
        float | None, Option(metavar="METRES", help="The finest level's spacing. Default: 0.4.")
    ] = None,
    width: Annotated[
        int | None, Option(metavar="N", help="The finest level's channels. Default: 32.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Steps to train for. Default: 2000.")
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="Time to train for, in place of a number of steps.")
    ] = None,
    batch_points: Annotated[
        int | None, Option(metavar="N", help="Points per step. Default: 40000; 200000 on a GPU.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="The peak learning rate. Default: 0.006.")
    ] = None,
    seed: options.Seed = 0,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="Processes that prepare batches. Default: 0; up to 8 for a GPU."),
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Learn to give every point a class."""
    merges, ignored = options.parse_merges(merge), options.parse_codes(ignore, "--ignore")
    from pointcarlo.checkpoint import FILE_IN_RUN
    from pointcarlo.training._run import read_record

    with working(device) as work:
        pc.train(
            "segment",
            data,
            out=out,
            validation=validation or None,
            label_field=label_field,
            merge=merges,
            ignore=ignored,
            inputs=inputs,
            columns=columns,
            spacing=spacing,
            width=width,
            steps=steps,
            minutes=minutes,
            batch_points=batch_points,
            learning_rate=learning_rate,
            seed=seed,
            workers=workers,
            device=work.device,
            progress=work.progress,
        )
    best = read_record(out)["best"]
    if as_json:
        print(json.dumps({"model": str(out / FILE_IN_RUN), **best}))
        return
    print(f"Best in validation, at step {best['steps']:,}:")
    print_scores(best["validation"])
    print(f"model: {out / FILE_IN_RUN}")
