"""The paper's experiment: does weighting by density help when the sampling changes?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointcarlo.catalogue.source import Paths
from pointcarlo.model_file import load
from pointcarlo.models.registry import parameters_of
from pointcarlo.options import checked
from pointcarlo.pipeline.shapes import runner_for, score_shapes
from pointcarlo.progress import Progress, log
from pointcarlo.shapes.protocols import NEED_NORMALS, PROTOCOLS
from pointcarlo.tasks import TASKS, task_named
from pointcarlo.tasks.shapes import ShapeTask
from pointcarlo.training.job import TrainingJob
from pointcarlo.training.options import OPTIONS
from pointcarlo.training.run_folder import RunFolder
from pointcarlo.training.shapes import ShapeData
from pointcarlo.training.world import World

_EVENLY = {"sampling": ["uniform"], "thinning": 0.0}


def compare_weightings(
    name: str,
    data: Paths,
    folder: Path,
    given: Mapping[str, Any],
    *,
    weightings: Sequence[str],
    seeds: int,
    device: torch.device,
    progress: Progress,
) -> dict[str, Any]:
    """Train on evenly sampled shapes, and score the validation shapes under each protocol.

    Each run has a folder under `folder`, and is resumed if it is there. Its last model is scored:
    the best one was chosen on these same shapes.
    """
    tasks = {t.name: t for t in map(task_named, TASKS) if isinstance(t, ShapeTask)}
    if name not in tasks:
        raise ValueError(f"task must be one of {', '.join(tasks)}, not {name!r}")
    task = tasks[name]
    for weighting in weightings or [""]:
        checked(OPTIONS, {"weighting": weighting})
    options = {"network": task.compared_network, **given, **_EVENLY}
    if "weighting" not in parameters_of(options["network"]):
        raise ValueError(
            f"network {options['network']} takes no weighting, so none can be compared"
        )
    metric = task.metric
    scores: dict[str, dict[str, list[float]]] = {weighting: {} for weighting in weightings}
    for seed in range(seeds):
        for weighting, row in scores.items():
            run = RunFolder(folder / f"{weighting}-{seed}", task)
            log.info("run %s", run.folder)
            job = TrainingJob(task, run, World(device), resume=True, progress=progress)
            prepared = job.complete(data, {**options, "weighting": weighting, "seed": seed})
            assert isinstance(prepared, ShapeData)
            runner, shapes = runner_for(load(run.last_model), device), prepared.validation
            has_normals = all(shape.normals.any() for shape in shapes)
            for protocol in (name for name in PROTOCOLS if has_normals or name not in NEED_NORMALS):
                score = metric.shown(score_shapes(runner, shapes, protocol)._as_json())
                row.setdefault(protocol, []).append(score)
    return {
        "metric": metric.label,
        "network": options["network"],
        "weightings": {
            weighting: {protocol: _summary(values) for protocol, values in row.items()}
            for weighting, row in scores.items()
        },
    }


def _summary(values: list[float]) -> dict[str, Any]:
    return {"mean": np.mean(values), "deviation": np.std(values, ddof=1), "seeds": values}
