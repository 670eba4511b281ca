"""From labelled files to a saved model."""

from pathlib import Path
from typing import Any

from pointcarlo import checks as check
from pointcarlo.catalogue.source import Paths
from pointcarlo.device import Device, float32_by_default, pick_device
from pointcarlo.io.errors import PathName
from pointcarlo.model_file import Model, load
from pointcarlo.options import keywords
from pointcarlo.progress import Progress, silent
from pointcarlo.tasks import TASKS_HELP, task_named
from pointcarlo.training.job import TrainingJob
from pointcarlo.training.options import OPTIONS
from pointcarlo.training.run_folder import RunFolder
from pointcarlo.training.tensorboard import check_tensorboard
from pointcarlo.training.toml import given_options
from pointcarlo.training.world import joined_world

_MAX_WORKERS = 256


@keywords(OPTIONS, after="overwrite")
def train(
    task: str,
    data: Paths,
    *,
    out: PathName,
    config: PathName | None = None,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    workers: int | None = None,
    device: Device = None,
    progress: Progress | None = None,
    **options: Any,
) -> Model:
    """Train on labelled files, and return the model that scored best in validation.

    An option that is None takes its value from `config`, or else the task's default. The run's
    options.toml has the values that were used. Under `torchrun`, the processes train together.

    Args:
        task: {tasks}
        data: Files and folders. A test split among them is left out.
        out: The run's folder, which must be new or empty.
        config: A TOML file with any of the options from `start_from` to `seed`.
        resume: Continue the run in `out` from its last checkpoint, if there is one.
        overwrite: Replace the run in `out`.
        {options}
        tensorboard: Also write the curves as TensorBoard events.
        workers: For scenes, the number of processes that prepare batches. The default is 0 on
            the CPU, and up to 12 with a GPU.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: It is called now and then with the fraction done and a line of text.

    Raises:
        FloatingPointError: Training diverged. The last good checkpoint stays in `out`.
    """
    chosen = task_named(task)
    given = given_options(options, config)
    if resume and overwrite:
        raise ValueError("a run can be either resumed or overwritten, but not both")
    if workers is not None and check.integer("workers", workers, 0) > _MAX_WORKERS:
        raise ValueError(f"workers must be at most {_MAX_WORKERS}, not {workers}")
    if tensorboard:
        check_tensorboard()
    run = RunFolder(Path(out), chosen, tensorboard=tensorboard)
    with joined_world(pick_device(device)) as world, float32_by_default():
        job = TrainingJob(chosen, run, world, resume, overwrite, workers, progress or silent)
        job.complete(data, given)
    return load(run.folder)


train.__doc__ = (train.__doc__ or "").replace("{tasks}", TASKS_HELP)
