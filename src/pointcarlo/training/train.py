"""From labelled files to a saved model."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pointcarlo import checks as check
from pointcarlo.catalogue.source import Columns, Paths
from pointcarlo.device import Device, float32_by_default, pick_device
from pointcarlo.io.errors import PathName
from pointcarlo.model_file import Model, load
from pointcarlo.progress import Progress, silent
from pointcarlo.tasks import TASKS_HELP, task_named
from pointcarlo.tasks.options import OPTIONS
from pointcarlo.training.job import Job
from pointcarlo.training.run_folder import Run
from pointcarlo.training.tensorboard import check_tensorboard
from pointcarlo.training.toml import given_options
from pointcarlo.training.world import joined_world

_MAX_WORKERS = 256


def train(
    task: str,
    data: Paths,
    *,
    out: PathName,
    config: PathName | None = None,
    resume: bool = False,
    overwrite: bool = False,
    start_from: PathName | None = None,
    validation: Paths | None = None,
    label_field: str | None = None,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] | None = None,
    either: Mapping[int, Iterable[int]] | None = None,
    inputs: str | Sequence[str] | None = None,
    columns: Columns = None,
    units: str | None = None,
    network: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    width: int | None = None,
    weighting: str | None = None,
    spacing: float | None = None,
    levels: int | None = None,
    heights: str | None = None,
    ground: str | None = None,
    augment: str | Sequence[str] | None = None,
    points: int | None = None,
    sampling: str | Sequence[str] | None = None,
    thinning: float | None = None,
    rotate: str | None = None,
    stretch: float | None = None,
    jitter: float | None = None,
    class_weights: str | Mapping[int, float] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_points: int | None = None,
    learning_rate: float | None = None,
    optimizer: str | None = None,
    precision: str | None = None,
    seed: int | None = None,
    tensorboard: bool = False,
    workers: int | None = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Model:
    """Train on labelled files, and return the model that scored best in validation.

    An option that is None takes its value from `config`, or else the task's default. The run's
    options.toml has the values that were used. Under `torchrun`, the processes train together.

    Args:
        task: {tasks}
        data: Files and folders. A test split among them is left out.
        out: The run's folder, new or empty.
        config: A TOML file with any of the options from `start_from` to `seed`.
        resume: Go on from the last checkpoint in `out`, if there is one, with that run's options.
        overwrite: Replace the run in `out`.
        {options}
        tensorboard: Also write the curves as TensorBoard events.
        workers: For scenes, processes that prepare batches: none, or up to 12 for a GPU.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.

    Raises:
        FloatingPointError: Training diverged. The last good checkpoint stays in `out`.
    """
    keywords = locals()
    chosen = task_named(task)
    given = given_options({name: keywords[name] for name in OPTIONS}, config)
    if resume and overwrite:
        raise ValueError("a run is either resumed or overwritten, not both")
    if workers is not None and check.integer("workers", workers, 0) > _MAX_WORKERS:
        raise ValueError(f"workers must be at most {_MAX_WORKERS}, not {workers}")
    if tensorboard:
        check_tensorboard()
    run = Run(Path(out), chosen, tensorboard=tensorboard)
    with joined_world(pick_device(device)) as world, float32_by_default():
        job = Job(chosen, run, world, resume, overwrite, workers, progress or silent)
        job.complete(data, given)
    return load(run.folder)


train.__doc__ = (inspect.getdoc(train) or "").format(
    tasks=TASKS_HELP, options="\n    ".join(f"{name}: {o.help}" for name, o in OPTIONS.items())
)
