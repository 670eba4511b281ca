"""Whole shapes in the pipeline: each file is one block, and scoring takes many at a time."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Source
from pointcarlo.catalogue.splits import folders_above
from pointcarlo.device import Device
from pointcarlo.model_file import Model
from pointcarlo.models.embeddings import WithEmbeddings
from pointcarlo.pipeline.plan import Plan
from pointcarlo.progress import Progress, silent
from pointcarlo.shapes.protocols import surviving_rows
from pointcarlo.shapes.reader import Shape, at_usable_points
from pointcarlo.shapes.runner import ShapeRunner
from pointcarlo.survey.blocks import ReadBlock
from pointcarlo.survey.files import Sites
from pointcarlo.survey.site import Block, Wanted
from pointcarlo.tasks import task_named
from pointcarlo.tasks.base import AnyScores
from pointcarlo.tasks.shapes import ShapeTask


class ShapeSite(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    own: np.ndarray
    """The rows of the file that have a position."""
    entry: Entry
    source: Source
    shape: Shape


class ShapeFiles(Sites):
    def __init__(self, entries: Sequence[Entry], plan: Plan) -> None:
        self._entries = {entry.path: entry for entry in entries}
        self._shape_reader, self._columns = plan.task.reader(plan.config), plan.reading.columns

    def open(self, file: Path, stopped: threading.Event) -> ShapeSite:
        source = (entry := self._entries[file]).open(self._columns)
        rows, shape = np.flatnonzero(source.usable), self._shape_reader.read(source, "")
        return ShapeSite(source.name, len(source.usable), rows, entry, source, shape)

    def blocks(self, site: ShapeSite, wanted: Wanted | None, to_device: bool) -> list[ReadBlock]:
        points, rows = site.source.points(), site.own
        block = Block(points, {"row": rows, "file_label": np.zeros_like(rows)}, len(rows))
        return [lambda: (block, Block(points, {}, len(rows)))]


class ShapePredictor:
    def __init__(self, plan: Plan, device: torch.device, category: str | None) -> None:
        self._plan, self._category = plan, category
        self._runner, self._embedder = runner_for(plan.model, device), None
        if "embedding" in plan.extra_fields:
            self._embedder = ShapeRunner(
                Model(WithEmbeddings(plan.model._plain()), plan.config),
                device,
                lambda category, rows: rows[:, plan.config.num_outputs :].numpy(),
                plan.task.per_point,
            )

    def predict(self, site: ShapeSite, block: Block) -> None:
        task, shape = self._plan.task, site.shape._replace(category=self._category_of(site.entry))
        (result,) = self._runner.results([shape], silent)
        found = {}
        if self._embedder:
            (found["embedding"],) = self._embedder.results([shape], silent)
        if task.per_point:
            for name, values in {task.columns[0]: result, **found}.items():
                block[name] = at_usable_points(site.source, shape, values)
        else:
            names, ranked = self._plan.config.names, np.argsort(-result, kind="stable")
            block.whole = {"probabilities": {names[i]: float(result[i]) for i in ranked}, **found}

    def _category_of(self, entry: Entry) -> str:
        known, given = list(self._plan.model.parts), self._category
        if not known or (given is None and len(known) == 1):
            return "".join(known)
        folders = [] if entry.conventions.read else folders_above(entry.path)  # a scan has none
        for name in folders if given is None else [given]:
            if name in known:
                return name
        raise ValueError(f"--category must name the kind of shape, one of: {', '.join(known)}")


def runner_for(model: Model, device: Device) -> ShapeRunner:
    task: Any = task_named(model.task)
    return ShapeRunner(model, device, partial(task.decode, model._config), task.per_point)


def score_shapes(
    runner: ShapeRunner,
    shapes: Sequence[Shape],
    protocol: str = "uniform",
    seed: int = 0,
    progress: Progress = silent,
) -> AnyScores:
    task = task_named(runner.config.task)
    assert isinstance(task, ShapeTask)
    sampled = [
        shape.take(surviving_rows(protocol, shape.points, shape.normals, shape.name, seed, number))
        for number, shape in enumerate(shapes)
    ]
    return task.score(runner.config, sampled, runner.results(sampled, progress))
