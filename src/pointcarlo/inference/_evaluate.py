"""Scoring a model on labelled files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pointcarlo._device import Device
from pointcarlo._progress import Progress, log_notes, silent
from pointcarlo.checkpoint.model import AERIAL, Model, as_model
from pointcarlo.datasets.catalogue import entries_to_score
from pointcarlo.datasets.entry import Entry
from pointcarlo.datasets.source import Columns, Paths
from pointcarlo.io._errors import PathName
from pointcarlo.shapes.protocols import NEED_NORMALS, PROTOCOLS, check_protocol
from pointcarlo.tasks import task_named
from pointcarlo.tasks.prediction import Request
from pointcarlo.tasks.shape_task import ShapeTask


def evaluate(
    data: Paths,
    *,
    model: Model | PathName = AERIAL,
    split: str | None = None,
    protocol: str = "uniform",
    seed: int = 0,
    classes: Iterable[int] | None = None,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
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
        split: "train", "validation", "test" or "all". The default is the test split, else the
            validation split, else every file.
        protocol: How the files are sampled first: "uniform", which keeps every point, "split",
            "gradient", "lambert" or "occlusion". The last two need normals.
        seed: Decides the protocol's draws.
        classes: For "segment": score only the points whose true class, after merging, is one of
            these. Any other prediction for them is a miss.
        merge: For "segment": further merges, {code: new code}, of true and predicted classes.
        ignore: For "segment": further true classes to leave out.
        label_field: The field with the true classes. The default is the one used in training.
        separate: For scenes: whether each file is scored alone, with no margin from the others.

    The other arguments are those of `predict`.

    Returns:
        `Scores` for "segment" and "classify", `PartScores` or `NormalScores`.
    """
    model = as_model(model)
    task = task_named(model.task)
    request, entries = task.check(Request.of(locals())), entries_to_score(data, split)
    protocols = [check_protocol(protocol)]
    return task.evaluate(model, request, entries, protocols, device, progress or silent)[protocol]


def possible_protocols(model: Model, entries: Sequence[Entry], columns: Columns) -> list[str]:
    source = entries[0].open(columns)
    is_sampled_mesh = isinstance(task_named(model.task), ShapeTask) and source.faces() is not None
    if is_sampled_mesh or source.normals(required=False).any():
        return list(PROTOCOLS)
    log_notes(source.name, [f"it has no normals, so {' and '.join(NEED_NORMALS)} are left out"])
    return [name for name in PROTOCOLS if name not in NEED_NORMALS]
