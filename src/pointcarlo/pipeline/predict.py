"""`predict` and `predict_files`. A single file is a survey of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Paths
from pointcarlo.device import Device
from pointcarlo.io import Scan
from pointcarlo.io.errors import PathName
from pointcarlo.model_file.model import Model, as_model
from pointcarlo.options import configured, keywords
from pointcarlo.pipeline import options as declared
from pointcarlo.pipeline.job import Job, given_options, make_job
from pointcarlo.pipeline.loop import Loop, Outcome, describe_failure
from pointcarlo.pipeline.outputs.arrays import Arrays, ArraySink
from pointcarlo.pipeline.outputs.base import Output
from pointcarlo.pipeline.outputs.labelled_copy import CopySink, LabelledCopy
from pointcarlo.pipeline.paths import files_of_shard, plan_outputs
from pointcarlo.pipeline.ray import run_on_ray
from pointcarlo.pipeline.reruns import Reruns
from pointcarlo.pipeline.results import FileResult, Prediction
from pointcarlo.progress import Progress, log, silent
from pointcarlo.survey.files import Sites
from pointcarlo.tasks import SCENES, task_named


@keywords(declared.PREDICT, after="out")
def predict(
    source: PathName | Scan,
    *,
    model: Model | PathName | None = None,
    out: PathName | None = None,
    device: Device = None,
    progress: Progress | None = None,
    **options: Any,
) -> Prediction:
    """Apply a model to one file or scan, and return the results as arrays.

    Depending on the model's task, each point gets a label, a number or a normal, or the whole
    shape gets a class. Nothing is written unless `out` is given. To get the heights above the
    ground without writing a field, pass `height=True`. For a survey, use `predict_files`.

    Args:
        source: A point file, or a scan from `pc.io.read`.
        model: A model, its file or its run folder. The default is "aerial", which comes with the
            package.
        out: Where to write a copy of the source file, with the results.
        {options}
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: It is called now and then with the fraction done and a line of text.
    """
    loaded = as_model(model)
    given = given_options(declared.PREDICT, options, loaded.task)
    entry = Entry(Path("the scan" if isinstance(source, Scan) else source))
    entry = entry.holding(source) if isinstance(source, Scan) else entry
    outputs: list[Output] = [configured(Arrays, given)]
    if copy := None if out is None else _copy_to({entry.path: Path(out)}, given, loaded):
        outputs.append(copy)
        if isinstance(source, Scan):
            raise TypeError("out needs a file as the source; use io.write to save a scan")
    job = make_job(loaded, given, outputs, is_default=model is None)
    if copy and SCENES in job.plan.task.scopes:
        copy.reruns = Reruns(job.plan, skips=False)
    for column, name in job.plan.extra_fields.items():
        if out is None and name:
            raise ValueError(f"{column} names a field of the output file, but out is not given")
    (outcome,) = Loop(job, job.files([entry]), device).run([entry.path], progress or silent)
    if outcome.error:
        raise outcome.error
    return outcome.sink(ArraySink).prediction()


@keywords(declared.PREDICT_FILES, after="model")
def predict_files(
    inputs: Paths,
    *,
    out: PathName,
    model: Model | PathName | None = None,
    device: Device = None,
    progress: Progress | None = None,
    on_result: Callable[[FileResult], object] | None = None,
    **options: Any,
) -> list[FileResult]:
    """Write a labelled copy of each file of a survey, with no seams between the files.

    A file that fails does not stop the rest: its result has an `error`. A second call skips what
    the first one finished.

    Args:
        inputs: Point files, or folders of them.
        out: The folder for the copies. If there is only one input, it may name a file.
        model: A model of scenes, as in `predict`.
        {options}
        device: As in `predict`.
        progress: As in `predict`.
        on_result: A function that is called with each file's result when it is finished. Without
            one, a failure is logged as a warning.
    """
    loaded, progress = as_model(model), progress or silent
    if SCENES not in task_named(loaded.task).scopes:
        raise ValueError(f"predict_files is for models of scenes; this one is for {loaded.task}")
    labelling = plan_labelling(inputs, Path(out), loaded, model is None, options, progress)
    results = {}
    for result, _ in labelling.run(device, progress):
        if on_result:
            on_result(result)
        elif result.error:
            log.warning("%s", result.error)
        results[result.input] = result
    return [results[file] for file in labelling.todo]


@dataclass(frozen=True)
class Labelling:
    """A job on many files. It can be sent to another process.

    Attributes:
        outputs: The place of every file's output, also of those that other shards will label.
        todo: The files of this shard.
    """

    job: Job
    files: Sites
    outputs: Mapping[Path, Path]
    todo: Sequence[Path]
    ray: str | None

    def run(
        self, device: Device, progress: Progress, names_device: bool = False
    ) -> Iterator[tuple[FileResult, Prediction | None]]:
        """Yields each file's result as it ends, and for a classifier, its prediction too."""
        if self.todo and self.ray is not None:
            yield from ((result, None) for result in run_on_ray(self.ray, self, device, progress))
        elif self.todo:
            for outcome in self.loop(device, names_device).run(self.todo, progress):
                is_kept = not outcome.error and not self.job.plan.task.columns
                prediction = outcome.sink(ArraySink).prediction() if is_kept else None
                yield self.result(outcome), prediction

    def loop(self, device: Device, names_device: bool = False) -> Loop:
        return Loop(self.job, self.files, device, names_device)

    def result(self, outcome: Outcome) -> FileResult:
        file = outcome.file
        if outcome.error:
            error = describe_failure(file, outcome.error)
            return FileResult(input=file, output=self.outputs.get(file, file), error=error)
        if not self.outputs:
            return FileResult(input=file, output=file)
        return outcome.sink(CopySink).result()


def plan_labelling(
    inputs: Paths,
    out: Path | None,
    model: Model,
    is_default: bool,
    options: Mapping[str, Any],
    progress: Progress,
) -> Labelling:
    task, given = task_named(model.task), given_options(declared.PREDICT_FLAGS, options, model.task)
    if out is None and task.columns:
        raise ValueError("--out must name the file or folder that receives the results")
    if given.get("height") is True:
        raise ValueError("height must name the field that receives the heights, not True")
    places = plan_outputs(inputs, out)
    outputs = {file: place for file, place in places.items() if place}
    copy = None if out is None else _copy_to(outputs, given, model)
    job = make_job(model, given, [copy or Arrays()], is_default)
    if copy and SCENES in task.scopes:
        copy.reruns = Reruns(job.plan)
    distribution = configured(declared.Distribution, given)
    todo = files_of_shard(list(places), *distribution.shard)
    progress(0, "finding adjacent files")
    files = job.files([Entry(file) for file in places if todo])
    return Labelling(job, files, outputs, todo, distribution.ray)


def _copy_to(paths: Mapping[Path, Path], given: Mapping[str, Any], model: Model) -> LabelledCopy:
    if not task_named(model.task).columns:
        raise ValueError(
            f"out does not apply to this model, whose task is {model.task}: it gives no result "
            "for each point"
        )
    copy = configured(LabelledCopy, given)
    copy.paths = paths
    return copy
