"""Scoring a model on labelled files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Columns, Paths
from pointcarlo.catalogue.splits import entries_to_score, listed_paths
from pointcarlo.device import Device
from pointcarlo.io.errors import PathName
from pointcarlo.model_file.model import AERIAL, Model, as_model
from pointcarlo.pipeline.reference import compare_files
from pointcarlo.progress import Progress, log, log_notes, silent
from pointcarlo.shapes.protocols import NEED_NORMALS, PROTOCOLS, check_protocol
from pointcarlo.tasks import task_named
from pointcarlo.tasks.base import Task
from pointcarlo.tasks.prediction import Request
from pointcarlo.tasks.segment import TASK as CLASSES_OF_POINTS
from pointcarlo.tasks.shape_task import ShapeTask


def evaluate(
    data: Paths,
    *,
    model: Model | PathName = AERIAL,
    reference: Paths | None = None,
    field: str | None = None,
    split: str | None = None,
    protocol: str = "uniform",
    seed: int = 0,
    classes: Iterable[int] | None = None,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    either: Mapping[int, Iterable[int]] | None = None,
    per_file: bool = False,
    label_field: str | None = None,
    separate: bool = False,
    units: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Any:
    """Compare a model's results with the truth, over files and folders together.

    True classes are first merged and ignored as they were in training.

    Args:
        reference: Files and folders with the true classes. No model then runs: the classes in
            `data` are scored. Files pair by their names, and points by their coordinates.
        field: With `reference`, the field of `data` with the predicted classes.
        split: "train", "validation", "test" or "all". The default is the test split, else the
            validation split, else every file.
        protocol: How the files are sampled first: "uniform", which keeps every point, "split",
            "gradient", "lambert" or "occlusion". The last two need normals.
        seed: Decides the protocol's draws.
        classes: For "segment": score only the points whose true class, after merging, is one of
            these. Any other prediction for them is a miss.
        merge: For "segment": further merges, {code: new code}, of true and predicted classes.
        ignore: For "segment": further true classes to leave out.
        either: For "segment": further {code: classes} for labels that mean one of those classes.
        per_file: For scenes: whether the result has each file's scores too, as `files`.
        label_field: The field with the true classes. The default is the one used in training.
        separate: For scenes: whether each file is scored alone, with no margin from the others.

    The other arguments are those of `predict`.

    Returns:
        `Scores` for "segment" and "classify", `RegressionScores`, `PartScores` or `NormalScores`.
    """
    request, protocols = Request.of(locals()), [check_protocol(protocol)]
    _, scores = score(data, model, reference, split, protocols, request, device, progress or silent)
    return scores[protocol]


def score(
    data: Paths,
    model: Model | PathName,
    reference: Paths | None,
    split: str | None,
    protocols: Sequence[str] | None,
    request: Request,
    device: Device,
    progress: Progress,
) -> tuple[Task, dict[str, Any]]:
    """The task, and the scores under each protocol, or under all that apply."""
    if reference is None:
        if request.field is not None:
            raise ValueError("field names the predicted classes, and so needs a reference")
        model = as_model(model)
        task, entries = task_named(model.task), entries_to_score(data, split)
        task.check(request)
        protocols = protocols or _possible_protocols(model, entries, request.columns)
        scores = task.evaluate(model, request, entries, protocols, device, progress)
    else:
        unused = {"model": model != AERIAL, "split": split, "protocol": protocols != ["uniform"]}
        for name, is_given in (
            unused | {"units": request.units, "tile_size": request.tile_size}
        ).items():
            if is_given:
                raise ValueError(f"{name} does not apply with a reference, where no model runs")
        files = listed_paths(data), listed_paths(reference)
        task, scores = CLASSES_OF_POINTS, {"uniform": compare_files(*files, request, progress)}
    first: Any = next(iter(scores.values()))
    if absent := request.classes and sorted(set(request.classes) - first.counts.keys()):
        log.info("left out of the mean, having no points: class %s", ", ".join(map(str, absent)))
    return task, scores


def _possible_protocols(model: Model, entries: Sequence[Entry], columns: Columns) -> list[str]:
    source = entries[0].open(columns)
    is_sampled_mesh = isinstance(task_named(model.task), ShapeTask) and source.faces() is not None
    if is_sampled_mesh or source.normals(required=False).any():
        return list(PROTOCOLS)
    log_notes(source.name, [f"it has no normals, so {' and '.join(NEED_NORMALS)} are left out"])
    return [name for name in PROTOCOLS if name not in NEED_NORMALS]
