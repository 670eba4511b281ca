"""Scoring a model on labelled files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pointcarlo import checks as check
from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.inputs import find_inputs
from pointcarlo.catalogue.source import Columns, Paths, label_fields
from pointcarlo.catalogue.splits import entries_to_score
from pointcarlo.device import Device
from pointcarlo.io.errors import PathName
from pointcarlo.model_file.model import AERIAL, Model, as_model
from pointcarlo.options import configured, keywords
from pointcarlo.pipeline.job import Job, given_options, make_job
from pointcarlo.pipeline.loop import Loop, file_errors
from pointcarlo.pipeline.options import EVALUATE
from pointcarlo.pipeline.outputs.scores import ScoreSink, Scoring
from pointcarlo.pipeline.reference import compare_files
from pointcarlo.pipeline.shapes import runner_for, score_shapes
from pointcarlo.progress import Progress, log, log_notes, silent
from pointcarlo.shapes.protocols import NEED_NORMALS, PROTOCOLS, check_protocol, sampled_entry
from pointcarlo.shapes.reader import Shape
from pointcarlo.survey.files import Sites
from pointcarlo.tasks import task_named
from pointcarlo.tasks.base import Task
from pointcarlo.tasks.segment import TASK as SEGMENT
from pointcarlo.tasks.shapes import ShapeTask, check_category

# Is told of a file that cannot be scored. Unless it raises, the other files go on.
OnFailure = Callable[[Path, BaseException], None]


def reraise(file: Path, error: BaseException) -> None:
    raise error


@keywords(EVALUATE, after="seed")
def evaluate(
    data: Paths,
    *,
    model: Model | PathName | None = None,
    reference: Paths | None = None,
    field: str | None = None,
    split: str | None = None,
    protocol: str = "uniform",
    seed: int = 0,
    device: Device = None,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """Score a model, or labelled files, against the truth, over all the files together.

    True classes are first merged and ignored as they were in training; `merge`, `ignore` and
    `either` add to that. A file that cannot be scored raises its error.

    Args:
        data: Point files with the truth, or folders of them.
        model: As in `predict`.
        reference: Files and folders with the true classes. No model then runs: the classes in
            `data` are scored. Files are paired by name, and points by their coordinates.
        field: With `reference`, the field of `data` with the predicted classes.
        split: "train", "validation", "test" or "all". The default is the test split, else the
            validation split, else every file.
        protocol: How the files are sampled first: "uniform", which keeps every point, "split",
            "gradient", "lambert" or "occlusion". The last two need normals.
        seed: The seed for the protocol's random choices.
        {options}
        device: As in `predict`.
        progress: As in `predict`.

    Returns:
        `Scores` for "segment" and "classify", and `RegressionScores`, `PartScores` or
        `NormalScores` for the other tasks.
    """
    scorer = Evaluation(options, device, progress or silent, reraise)
    protocols = [check_protocol(protocol)]
    return scorer.run(data, model, reference, field, split, protocols, seed)[1][protocol]


class Evaluation:
    def __init__(
        self, options: Mapping[str, Any], device: Device, progress: Progress, on_failure: OnFailure
    ) -> None:
        self._options, self._device = options, device
        self._progress, self._on_failure = progress, on_failure

    def run(
        self,
        data: Paths,
        model: Model | PathName | None,
        reference: Paths | None,
        field: str | None,
        split: str | None,
        protocols: Sequence[str] | None,
        seed: int,
    ) -> tuple[Task, dict[str, Any]]:
        """Returns the task, and the scores under each protocol, or under all that apply."""
        check.integer("seed", seed, 0)
        loaded = as_model(model) if reference is None else None
        task = task_named(loaded.task) if loaded else SEGMENT
        given = given_options(EVALUATE, self._options, task.name)
        scoring, columns = configured(Scoring, given), given.get("columns")
        scores: dict[str, Any]
        if loaded:
            if field is not None:
                raise ValueError(
                    "field names the field with the predicted classes, so it needs a reference"
                )
            entries = entries_to_score(data, split)
            protocols = protocols or _possible_protocols(task, entries[0], columns)
            if isinstance(task, ShapeTask):
                shapes = self._read_shapes(task, loaded, entries, scoring, columns)
                runner, progress = runner_for(loaded, self._device), self._progress
                scores = {p: score_shapes(runner, shapes, p, seed, progress) for p in protocols}
            else:
                job = make_job(loaded, given, [scoring], is_default=model is None)
                scores = {p: self._score_scenes(job, entries, p, seed) for p in protocols}
        else:
            unused = {"model": model not in (None, AERIAL), "split": split}
            unused |= {"protocol": protocols != ["uniform"], "units": given.get("units")}
            for name, is_given in (unused | {"tile_size": given.get("tile_size")}).items():
                if is_given:
                    raise ValueError(f"{name} does not apply with a reference, where no model runs")
            files = find_inputs(data), find_inputs(reference or ())
            found = compare_files(*files, field, scoring, columns, self._progress, self._on_failure)
            scores = {"uniform": found}
        first = next(iter(scores.values()))
        if absent := scoring.classes and sorted(set(scoring.classes) - first.counts.keys()):
            log.info(
                "class %s has no true points, so it is left out of the mean",
                ", ".join(map(str, absent)),
            )
        return task, scores

    def _score_scenes(self, job: Job, entries: Sequence[Entry], protocol: str, seed: int) -> Any:
        columns = job.inputs.columns
        files = job.files(
            [sampled_entry(e, protocol, columns, seed, n) for n, e in enumerate(entries)]
        )
        paths = [entry.path for entry in entries]
        return score_scenes(job, files, paths, self._device, self._progress, self._on_failure)

    def _read_shapes(
        self,
        task: ShapeTask,
        model: Model,
        entries: Sequence[Entry],
        scoring: Scoring,
        columns: Columns,
    ) -> list[Shape]:
        config, shapes = model._config, []
        reader = task.reader(config, label_fields(scoring.label_field, config.label_field))
        for entry in reader.reported(entries, self._progress):
            try:
                shapes.append(
                    check_category(reader.read(entry.open(columns), entry.category), config)
                )
            except file_errors() as error:
                self._on_failure(entry.path, error)
        if not shapes:
            raise ValueError("no file can be scored")
        return shapes


def score_scenes(
    job: Job,
    files: Sites,
    paths: Sequence[Path],
    device: Device,
    progress: Progress = silent,
    on_failure: OnFailure = reraise,
) -> Any:
    """Runs a job whose one output is `Scoring`, and returns the scores over all the files."""
    (scoring,), scorers = job.outputs, {}
    assert isinstance(scoring, Scoring)
    for outcome in Loop(job, files, device).run(paths, progress):
        if outcome.error:
            on_failure(outcome.file, outcome.error)
        else:
            scorers[outcome.file] = outcome.sink(ScoreSink).scorer
    return scoring.total(job.plan, scorers)


def _possible_protocols(task: Task, first: Entry, columns: Columns) -> list[str]:
    source = first.open(columns)
    is_sampled_mesh = isinstance(task, ShapeTask) and source.faces() is not None
    if is_sampled_mesh or source.normals(required=False).any():
        return list(PROTOCOLS)
    log_notes(source.name, [f"it has no normals, so {' and '.join(NEED_NORMALS)} are left out"])
    return [name for name in PROTOCOLS if name not in NEED_NORMALS]
