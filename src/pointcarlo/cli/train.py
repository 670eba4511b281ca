"""`pointcarlo train`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.cli import options
from pointcarlo.cli.console import print_note, working
from pointcarlo.cli.tables import print_scores
from pointcarlo.tasks import TASKS_HELP, task_named
from pointcarlo.training.options import OPTIONS


@options.flags(OPTIONS, after="overwrite")
def train(
    task: Annotated[str, Argument(metavar="TASK", help=TASKS_HELP)],
    data: options.Data,
    out: Annotated[
        Path, Option(metavar="RUN", help="A new folder for the model and its training history.")
    ],
    config: options.Config = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from the last checkpoint in RUN, if there is one.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in RUN.")] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also write the curves to RUN/tensorboard.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            help="For scenes, the number of processes that prepare batches. The default is 0 on "
            "the CPU, and up to 12 with a GPU.",
        ),
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Train a model on labelled files.

    Many defaults depend on the task and the data. RUN/options.toml records the values that were
    used, and the best model is saved as RUN/model.safetensors.
    """
    given = options.as_keywords(OPTIONS, flags)
    from pointcarlo.model_file.model import FILE_IN_RUN
    from pointcarlo.training.run_folder import RunFolder
    from pointcarlo.training.world import is_main_process

    run = RunFolder(out, task_named(task))
    try:
        with working(device, quiet=not is_main_process()) as work:
            given |= {"config": config, "tensorboard": tensorboard, "workers": workers}
            given |= {"device": work.device, "progress": work.progress}
            pc.train(task, data, out=out, resume=resume, overwrite=overwrite, **given)
    except KeyboardInterrupt:
        if is_main_process() and run.checkpoint.exists():
            print_note("interrupted; --resume continues from the last checkpoint")
        raise
    if not is_main_process():
        return
    best = run.record()["best"]
    if as_json:
        print(json.dumps({"model": str(out / FILE_IN_RUN), **best}))
        return
    print(f"Best in validation, at step {best['steps']:,}:")
    print_scores(task_named(task), best["validation"])
    print(f"model: {out / FILE_IN_RUN}")
