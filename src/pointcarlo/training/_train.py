"""From labelled files to a saved model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pointcarlo import _checks as check
from pointcarlo.checkpoint import Model, load
from pointcarlo.data._files import Columns, Paths
from pointcarlo.inference._device import Device, pick_device
from pointcarlo.inference._segment import Progress
from pointcarlo.io._errors import PathName
from pointcarlo.training._job import Job
from pointcarlo.training._options import NAMES, given_options
from pointcarlo.training._recipes import check_task
from pointcarlo.training._run import Run
from pointcarlo.training._team import joined_team
from pointcarlo.training._tensorboard import check_tensorboard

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
    inputs: str | Sequence[str] | None = None,
    columns: Columns = None,
    units: str | None = None,
    network: str | None = None,
    width: int | None = None,
    weighting: str | None = None,
    spacing: float | None = None,
    points: int | None = None,
    sampling: str | Sequence[str] | None = None,
    thinning: float | None = None,
    rotate: str | None = None,
    stretch: float | None = None,
    jitter: float | None = None,
    class_weights: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_points: int | None = None,
    learning_rate: float | None = None,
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
        task: "segment" gives every point of a scene a class, "classify" a whole shape a class,
            "parts" every point of a shape a part, and "normals" every point of a shape a normal.
        data: Files and folders. A test split among them is left out.
        out: The run's folder, new or empty.
        config: A TOML file with any of the options from `start_from` to `seed`.
        resume: Go on from the last checkpoint in `out`, if there is one, with that run's options.
        overwrite: Replace the run in `out`.
        start_from: A model file, a run or "aerial", to fine-tune. The classes may differ.
        validation: Files and folders to validate on, and to leave out of `data`. The default is
            the data's validation split, or else a tenth of its shapes or areas.
        label_field: The field with the classes or parts, if not "classification" or "label".
        merge: {code: new code} for classes or parts to be learnt as one.
        ignore: Classes or parts that are neither learnt nor scored.
        inputs: Fields that the network sees beside the geometry.
        columns: Column names for files without a header, as in `io.read`.
        units: For scenes, "m", "cm", "mm", "ft" or "us-ft", or a horizontal and a vertical unit
            as "ft,m". The default is that of each file's CRS, or else the metre.
        network: The name of a class in `pointcarlo.models`.
        width: The network's channels on its finest level.
        weighting: The convolutions' pair weights: "mc", "normalized", "average" or "sum".
        spacing: For scenes, the finest level's point spacing in metres. The default follows
            from the distances between the points.
        points: The most points of one shape that the network sees at a time.
        sampling: Protocols, of which one is drawn for each training shape; see `evaluate`.
        thinning: The largest share of a training shape's points that is dropped at random.
        rotate: Turn training shapes about the axis "x", "y" or "z", about "any", or "none".
        stretch: Scale each axis of a training shape by up to 1 + `stretch`, or its inverse.
        jitter: The standard deviation of noise on training shapes, as a share of their size.
        class_weights: "balanced" makes rare classes count more in the loss; "equal" does not.
        steps: The number of steps: 2,000, unless `minutes` is given.
        minutes: The time to train for, without start-up and validation.
        batch_points: The most points in one step of one process.
        learning_rate: The peak learning rate.
        precision: "mixed" is bfloat16 autocast on a GPU that has it; or "float32".
        seed: Decides the held-out areas, the first weights, the batches and dropout.
        tensorboard: Also write the curves as TensorBoard events.
        workers: For scenes, processes that prepare batches: none, or up to 8 for a GPU.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.

    Raises:
        FloatingPointError: Training diverged. The last good checkpoint stays in `out`.
    """
    arguments = locals()
    check_task(task)
    given = given_options({name: arguments[name] for name in NAMES}, config)
    if resume and overwrite:
        raise ValueError("a run is either resumed or overwritten, not both")
    if workers is not None and check.integer("workers", workers, 0) > _MAX_WORKERS:
        raise ValueError(f"workers must be at most {_MAX_WORKERS}, not {workers}")
    if tensorboard:
        check_tensorboard()
    run = Run(Path(out), task, tensorboard=tensorboard)
    with joined_team(pick_device(device)) as team:
        Job(task, run, team, resume, overwrite, workers, progress).complete(data, given)
    return load(run.folder)
