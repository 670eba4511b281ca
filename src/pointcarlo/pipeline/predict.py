"""`predict` and `predict_files`. A single file is a survey of one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Columns, Paths
from pointcarlo.catalogue.splits import listed_paths
from pointcarlo.classes import UNLABELLED
from pointcarlo.device import Device
from pointcarlo.io import Scan
from pointcarlo.io.errors import PathName
from pointcarlo.model_file.model import AERIAL, Model, as_model
from pointcarlo.pipeline.loop import FileResult, Job, Labeller
from pointcarlo.pipeline.paths import files_of_shard, plan_outputs
from pointcarlo.pipeline.ray import label_on_ray
from pointcarlo.progress import Progress, log, silent
from pointcarlo.tasks import task_named
from pointcarlo.tasks.prediction import Prediction, Request


def predict(
    source: PathName | Scan,
    *,
    model: Model | PathName = AERIAL,
    out: PathName | None = None,
    field: str | None = None,
    confidence: str | None = None,
    keep: Iterable[int] = (),
    lock: Iterable[int] = (),
    height: str | bool | None = None,
    vegetation: tuple[float, float] | None = None,
    embeddings: bool = False,
    overwrite: bool = False,
    category: str | None = None,
    units: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Prediction:
    """Give every point of a file or a scan a label, a number or a normal, or all a class.

    Args:
        model: A model, its file, its run folder, or "aerial", which comes with the package.
        out: Where to write a copy of the source file, with the results.
        field: The field that receives labels: by default "classification", "label" for parts,
            and "predicted_" with the learnt field's name for "regress".
        confidence: For "segment": a field of `out` that receives each label's probability.
        keep: For "segment": points that have one of these classes keep it. Noise and artefacts
            that are kept (7, 18, and 64 upwards) are no context for the others.
        lock: As `keep`, and no other point gets these classes, but its best other one.
        height: For "segment": a field of `out` that receives each point's height above the
            result's class 2, in metres. True gives the heights and writes no field.
        vegetation: For "segment": two heights in metres, at which vegetation is split into the
            classes 3, 4 and 5.
        embeddings: Whether the result has the input of the network's last linear layer.
        overwrite: Whether an existing `out` is replaced. The source never is.
        category: For "parts": the kind of shape. By default, a folder round the file names it.
        units: For scenes: "m", "cm", "mm", "ft" or "us-ft", or a horizontal and a vertical
            one as in "ft,m". By default, the coordinate system's, or else metres.
        tile_size: For scenes: the longest side of a tile in metres. By default, the point
            count decides.
        columns: Column names for a file without a header, as in `io.read`.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.
    """
    model = as_model(model)
    task = task_named(model.task)
    request = task.check(Request.of(locals(), arrays=True))
    if isinstance(source, Scan) and out is not None:
        raise TypeError("out needs a file as the source; io.write saves a scan")
    for name, value in {"confidence": confidence, "height": height}.items():
        if out is None and isinstance(value, str):
            raise ValueError(f"{name} names a field of out, which is not given")
    entry = Entry(Path("the scan" if isinstance(source, Scan) else source))
    entry = entry.holding(source) if isinstance(source, Scan) else entry
    job = Job(task.predictor(model, request, [entry]), {entry.path: request.out}, overwrite, False)
    (outcome,) = Labeller(job, device).label([entry.path], progress or silent)
    if outcome.error:
        raise outcome.error
    result = outcome.prediction
    assert result
    if result.labels is not None:
        labels = np.where(result.labelled, result.labels, np.int32(UNLABELLED))
        result = replace(result, labels=labels)
    if result.confidence is not None:
        result = replace(result, confidence=result.confidence.astype(np.float32))
    return result


def predict_files(
    inputs: Paths,
    *,
    out: PathName,
    model: Model | PathName = AERIAL,
    field: str = "classification",
    confidence: str | None = None,
    keep: Iterable[int] = (),
    lock: Iterable[int] = (),
    height: str | None = None,
    vegetation: tuple[float, float] | None = None,
    overwrite: bool = False,
    separate: bool = False,
    shard: tuple[int, int] = (1, 1),
    ray: str | None = None,
    units: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
    on_result: Callable[[FileResult], object] | None = None,
) -> list[FileResult]:
    """Write a labelled copy of each file of a survey, with no seams between the files.

    A file that fails does not stop the rest: its result has an `error`. A second call skips what
    the first one finished.

    Args:
        inputs: Point files, or folders of them.
        out: A folder or, for one input, a file.
        model: A model of scenes, as in `predict`.
        field: As in `predict`. For "regress", the default stands for that task's.
        separate: Whether each file is labelled alone, with no margin from the others.
        shard: (i, n) does only part i, from 1, of n parts of the files.
        ray: The address of a Ray cluster to spread the files over, or "local" to start one.
        on_result: Called as each file ends. Without it, a failure is logged as a warning.

    The other arguments are those of `predict`.
    """
    # The default field stands for each task's own.
    request = Request.of(locals(), field=None if field == "classification" else field)
    model, progress = as_model(model), progress or silent
    if "separate" not in task_named(model.task).takes:
        raise ValueError(f"predict_files is for models of scenes; this one is for {model.task}")
    job, files = plan_job(listed_paths(inputs), model, request, overwrite, shard, progress)
    results = {}
    for result, _ in run_job(job, files, device, progress):
        if on_result:
            on_result(result)
        elif result.error:
            log.warning("%s", result.error)
        results[result.input] = result
    return [results[file] for file in files]


def plan_job(
    inputs: list[Path],
    model: Model,
    request: Request,
    overwrite: bool,
    shard: tuple[int, int],
    progress: Progress,
) -> tuple[Job, list[Path]]:
    """The job, and this shard's files."""
    task = task_named(model.task)
    if task.check(request).out is None and "out" in task.takes:
        raise ValueError("--out must name the file or folder that receives the results")
    plan = plan_outputs(inputs, request.out)
    files = files_of_shard(list(plan), *shard)
    progress(0, "finding adjacent files")
    predictor = task.predictor(model, request, [Entry(file) for file in plan if files])
    return Job(predictor, plan, overwrite, predictor.keeps_records), files


def run_job(
    job: Job, files: list[Path], device: Device, progress: Progress, names_device: bool = False
) -> Iterator[tuple[FileResult, Prediction | None]]:
    """As each file ends. Predictions do not come back from Ray."""
    if files and (address := job.predictor.request.ray) is not None:
        for result in label_on_ray(address, job, files, device, progress):
            yield result, None
    elif files:
        for outcome in Labeller(job, device, names_device).label(files, progress):
            yield outcome.result(), outcome.prediction
