"""Labelling files and folders, in this process or on a Ray cluster."""

import logging
from collections.abc import Callable, Iterable
from operator import index
from os import PathLike
from pathlib import Path

from pointcarlo.checkpoint import AERIAL, Model, load
from pointcarlo.data._files import Columns, Paths
from pointcarlo.inference._adjacent import Adjacency
from pointcarlo.inference._device import Device
from pointcarlo.inference._outputs import files_of_shard, plan_outputs
from pointcarlo.inference._ray import label_on_ray
from pointcarlo.inference._segment import Progress, check_tile_size
from pointcarlo.inference._store import Reading
from pointcarlo.inference._survey import FileResult, Labeller, Survey
from pointcarlo.io._errors import PathName


def predict_files(
    inputs: Paths,
    *,
    out: PathName,
    model: Model | PathName = AERIAL,
    field: str = "classification",
    confidence: str | None = None,
    keep: Iterable[int] = (),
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
        model: A model for the task "segment", as in `predict`.
        separate: Whether each file is labelled alone, with no margin from the others.
        shard: (i, n) does only part i, from 1, of n parts of the files.
        ray: The address of a Ray cluster to spread the files over, or "local" to start one.
        on_result: Called as each file ends. Without it, a failure is logged as a warning.

    The other arguments are those of `predict`.
    """
    model = model if isinstance(model, Model) else load(model)
    if model.task != "segment":
        raise ValueError(f"predict_files is for segment models; this one is for {model.task}")
    check_tile_size(tile_size, model._description)
    reading = Reading(model._description, columns, units, tuple(sorted({*map(index, keep)})))
    paths = [inputs] if isinstance(inputs, str | PathLike) else inputs
    planned = plan_outputs([Path(path) for path in paths], Path(out))
    plan = {file: output for file, output in planned.items() if output}
    files = files_of_shard(list(plan), *shard)
    if not files:
        return []
    if progress:
        progress(0, "finding adjacent files")
    survey = Survey(
        model=model,
        reading=reading,
        plan=plan,
        adjacency=Adjacency(() if separate or len(plan) == 1 else plan, reading),
        field=field,
        confidence=confidence,
        tile_size=tile_size,
        overwrite=overwrite,
    )
    results = {}
    for result in (
        Labeller(survey, device).label(files, progress)
        if ray is None
        else label_on_ray(ray, survey, files, device, progress)
    ):
        if on_result:
            on_result(result)
        elif result.error:
            logging.getLogger("pointcarlo").warning("%s", result.error)
        results[result.input] = result
    return [results[file] for file in files]
