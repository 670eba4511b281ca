"""`pointcarlo train`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import print_note, working
from pointcarlo.cli._tables import print_scores


def train(
    task: Annotated[
        str,
        Argument(
            metavar="TASK",
            help="segment: a class for each point of a scene. classify: a class for each shape. "
            "parts: a part for each point of a shape. normals: a normal for each point of a shape.",
        ),
    ],
    data: options.Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its record.")],
    config: options.Config = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the last checkpoint in RUN, if there is one.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in RUN.")] = False,
    start_from: Annotated[
        str | None, Option(metavar="PATH", help="A model or run to fine-tune, or aerial.")
    ] = None,
    validation: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="A file or folder to validate on. May be repeated. Default: the validation "
            "split, else a tenth of the shapes or areas.",
        ),
    ] = None,
    label_field: options.LabelField = None,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    inputs: Annotated[
        str | None,
        Option(metavar="NAMES", help="Fields to learn from, as red,green,blue; '' for none."),
    ] = None,
    columns: options.Columns = None,
    units: options.Units = None,
    network: options.Network = None,
    width: options.Width = None,
    weighting: Annotated[
        str | None, Option(metavar="NAME", help="Pair weights: mc, normalized, average or sum.")
    ] = None,
    spacing: Annotated[
        float | None,
        Option(metavar="METRES", help="Scenes: the finest spacing. Default: measured."),
    ] = None,
    points: Annotated[
        int | None,
        Option(metavar="N", help="Shapes: points seen at a time. Default: 2048; 1024 to classify."),
    ] = None,
    sampling: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="Shapes: protocols to draw from: uniform,split,gradient,lambert,occlusion.",
        ),
    ] = None,
    thinning: Annotated[
        float | None, Option(metavar="SHARE", help="Shapes: the most points dropped at random.")
    ] = None,
    rotate: Annotated[
        str | None, Option(metavar="AXIS", help="Shapes: turn about x, y, z or any. Default: none.")
    ] = None,
    stretch: Annotated[
        float | None, Option(metavar="SHARE", help="Shapes: the most that an axis is scaled by.")
    ] = None,
    jitter: Annotated[
        float | None, Option(metavar="SHARE", help="Shapes: noise, as a share of their size.")
    ] = None,
    class_weights: Annotated[
        str | None, Option(metavar="NAME", help="balanced, which favours rare classes, or equal.")
    ] = None,
    steps: options.Steps = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="Time to train for, in place of a number of steps.")
    ] = None,
    batch_points: options.BatchPoints = None,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="The peak learning rate.")
    ] = None,
    precision: Annotated[
        str | None, Option(metavar="NAME", help="On a GPU: mixed, the default, or float32.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seed of all random choices. Default: 0.")
    ] = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also write the curves to RUN/tensorboard.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="Scenes: loader processes. Default: 0; up to 8 for a GPU."),
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Learn a model from labelled files.

    Defaults depend on the task; RUN/options.toml shows those that were used.
    """
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    arguments["validation"] = validation or None
    arguments["merge"] = options.parse_merges(merge) if merge else None
    arguments["ignore"] = options.parse_codes(ignore, "--ignore") if ignore else None
    from pointcarlo.checkpoint import FILE_IN_RUN
    from pointcarlo.training._run import Run
    from pointcarlo.training._team import is_leader

    run = Run(out, task)
    try:
        with working(device, quiet=not is_leader()) as work:
            arguments.update(device=work.device, progress=work.progress)
            pc.train(**arguments)
    except KeyboardInterrupt:
        if is_leader() and run.checkpoint.exists():
            print_note("interrupted; --resume goes on from the last checkpoint")
        raise
    if not is_leader():
        return
    best = run.record()["best"]
    if as_json:
        print(json.dumps({"model": str(out / FILE_IN_RUN), **best}))
        return
    print(f"Best in validation, at step {best['steps']:,}:")
    print_scores(task, best["validation"])
    print(f"model: {out / FILE_IN_RUN}")
