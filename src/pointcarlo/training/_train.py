"""From labelled files to a saved model."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path

import torch

from pointcarlo import _checks as check
from pointcarlo.checkpoint import Model, load
from pointcarlo.data._crops import CropBatches
from pointcarlo.data._files import Columns, Paths, files_in
from pointcarlo.inference._device import Device, pick_device
from pointcarlo.inference._segment import Progress
from pointcarlo.io._errors import PathName
from pointcarlo.models._classes import Relabelling
from pointcarlo.training._loop import run_rounds
from pointcarlo.training._run import Run, check_unused
from pointcarlo.training._schedule import Schedule
from pointcarlo.training._segmentation import Segmentation, prepare_segmentation

_DEFAULT_STEPS = 2000
_BATCH_POINTS = {"cpu": 40_000, "cuda": 200_000}
_MAX_WORKERS = 8

_log = logging.getLogger("pointcarlo")


def train(
    task: str,
    data: Paths,
    *,
    out: PathName,
    validation: Paths | None = None,
    label_field: str | None = None,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    inputs: str | Sequence[str] | None = None,
    columns: Columns = None,
    spacing: float | None = None,
    width: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_points: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Model:
    """Train on labelled files, and return the model that scored best in validation.

    Args:
        task: "segment", which gives every point a class.
        data: Files and folders.
        out: A new or empty folder. It receives model.safetensors and run.json.
        validation: Files and folders to validate on, and to leave out of `data`. By default,
            whole areas with about a tenth of the points are held out.
        label_field: The field with the classes. The default is "classification", else "label".
        merge: {code: new code} for classes to be learnt as one.
        ignore: Classes that are neither learnt nor scored.
        inputs: Fields that the network sees beside the geometry. The default is return_number
            and number_of_returns, where the files have them.
        columns: Column names for files without a header, as in `io.read`.
        spacing: The finest level's point spacing in metres. The default is 0.4.
        width: Channels on the finest level. The default is 32.
        steps: The number of steps. The default is 2,000, unless `minutes` is given.
        minutes: The time to train for, without start-up and validation.
        batch_points: The most points in one step: by default 40,000, or 200,000 on a GPU.
        learning_rate: The peak learning rate. The default is 0.006.
        seed: Decides the held-out areas, the first weights and the crops.
        workers: Processes that prepare batches: by default none, or up to 8 for a GPU.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.

    Raises:
        FloatingPointError: Training diverged. The best model so far stays in `out`.
    """
    if task != "segment":
        raise ValueError(f"task must be 'segment', not {task!r}")
    _check_positive(spacing=spacing, minutes=minutes, learning_rate=learning_rate)
    _check_whole(0, 2**32 - 1, seed=seed)
    _check_whole(0, 256, workers=workers)
    _check_whole(1, 10**9, steps=steps)
    _check_whole(2, 512, width=width)
    _check_whole(100, 20_000_000, batch_points=batch_points)
    folder, device = Path(out), pick_device(device)
    check_unused(folder)
    relabelling = Relabelling.of(merge, ignore)
    spacing, width = float(spacing or 0.4), int(width or 32)
    batch_points = batch_points or _BATCH_POINTS[device.type]
    schedule = Schedule(
        steps or (None if minutes else _DEFAULT_STEPS), minutes, learning_rate or 0.006
    )
    if workers is None:
        workers = 0 if device.type == "cpu" else _spare_cores()

    training_files, validation_files = _split_files(data, validation)
    problem = prepare_segmentation(
        training_files,
        validation_files,
        inputs=inputs.replace(",", " ").split() if isinstance(inputs, str) else inputs,
        label_field=label_field,
        relabelling=relabelling,
        spacing=spacing,
        width=width,
        columns=columns,
        seed=seed,
    )
    description = problem.description
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = Model(description.build_network().to(device), description)
    _describe(problem, model)
    batches = CropBatches(
        problem.training, description.inputs, spacing=spacing, batch_points=batch_points, seed=seed
    )
    class_weights = torch.tensor(problem.class_weights(), dtype=torch.float32, device=device)

    options = {
        "task": task,
        "data": training_files,
        "validation": validation_files or None,
        "label_field": description.label_field,
        "merge": dict(relabelling.merge),
        "ignore": relabelling.ignore,
        "inputs": list(description.inputs.defaults),
        "columns": columns,
        "spacing": spacing,
        "width": width,
        "steps": schedule.steps,
        "minutes": minutes,
        "batch_points": batch_points,
        "learning_rate": schedule.peak_learning_rate,
        "seed": seed,
        "device": device,
    }
    run = Run(folder, options)
    for totals in run_rounds(
        model.network, batches, class_weights, schedule, workers=workers, progress=progress
    ):
        scores = problem.validate(model, device)
        is_best = run.add(totals, model, scores)
        _log.info(
            "step %d: loss %.3f, validation mIoU %.1f%s",
            *(totals.steps, totals.loss, 100 * scores.mean_iou, ", saved" if is_best else ""),
        )
    return load(folder)


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None:
            check.length(name, value)


def _check_whole(least: int, most: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Integral) and least <= value <= most):
            raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value}")


def _spare_cores() -> int:
    return min(_MAX_WORKERS, max(1, (os.cpu_count() or 1) - 2))


def _split_files(data: Paths, validation: Paths | None) -> tuple[list[Path], list[Path]]:
    validation_files = [] if validation is None else files_in(validation)
    held_out = {file.resolve() for file in validation_files}
    training_files = [file for file in files_in(data) if file.resolve() not in held_out]
    if not training_files:
        raise ValueError("every file is a validation file, so none is left to train on")
    return training_files, validation_files


def _describe(problem: Segmentation, model: Model) -> None:
    training, validation = (
        sum(len(scene.points) for scene in part) for part in (problem.training, problem.validation)
    )
    _log.info(f"training on {training:,} points, validating on {validation:,}")
    for (code, name), count in zip(model.classes.items(), problem.class_counts(), strict=True):
        _log.info(f"  class {code} {name}".rstrip() + f": {count:,} points")
    _log.info("inputs: %s", ", ".join(["geometry", *problem.description.inputs.defaults]))
