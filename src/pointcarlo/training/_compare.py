"""The paper's experiment: does weighting by density help when the sampling changes?"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointcarlo.checkpoint import load
from pointcarlo.data._files import Paths
from pointcarlo.data._protocols import NEED_NORMALS, PROTOCOLS
from pointcarlo.inference._metrics import METRICS
from pointcarlo.inference._segment import Progress
from pointcarlo.inference._shape_scores import score_shapes
from pointcarlo.inference._shapes import ShapeRunner
from pointcarlo.training._job import Job
from pointcarlo.training._options import checked
from pointcarlo.training._run import Run
from pointcarlo.training._shape_problem import ShapeProblem
from pointcarlo.training._team import Team

_SMALL_NETWORKS = {"classify": "MCClassS", "parts": "MCSeg", "normals": "MCNormS"}
_EVENLY = {"sampling": ["uniform"], "thinning": 0.0}

_log = logging.getLogger("pointcarlo")


def compare_weightings(
    task: str,
    data: Paths,
    folder: Path,
    given: Mapping[str, Any],
    *,
    weightings: Sequence[str],
    seeds: int,
    device: torch.device,
    progress: Progress | None,
) -> dict[str, Any]:
    """Train on evenly sampled shapes, and score the validation shapes under each protocol.

    Each run has a folder under `folder`, and is resumed if it is there. Its last model is scored:
    the best one was chosen on these same shapes.
    """
    if task not in _SMALL_NETWORKS:
        raise ValueError(f"task must be one of {', '.join(_SMALL_NETWORKS)}, not {task!r}")
    for weighting in weightings or [""]:
        checked({"weighting": weighting})
    options = {"network": _SMALL_NETWORKS[task], **given, **_EVENLY}
    metric = METRICS[task]
    scores: dict[str, dict[str, list[float]]] = {weighting: {} for weighting in weightings}
    for seed in range(seeds):
        for weighting, row in scores.items():
            run = Run(folder / f"{weighting}-{seed}", task)
            _log.info("run %s", run.folder)
            job = Job(task, run, Team(device), resume=True, progress=progress)
            problem = job.complete(data, {**options, "weighting": weighting, "seed": seed})
            assert isinstance(problem, ShapeProblem)
            runner, shapes = ShapeRunner(load(run.last_model), device), problem.validation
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
