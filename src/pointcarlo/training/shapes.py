"""Preparing whole shapes for training."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from pointcarlo.catalogue.source import field_names, label_fields
from pointcarlo.catalogue.splits import hold_out_shapes
from pointcarlo.io.fields import AXES, NORMALS
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config, ShapeSetup
from pointcarlo.model_file.inputs import Inputs
from pointcarlo.models.batch import IGNORED, Batch
from pointcarlo.pipeline.shapes import runner_for, score_shapes
from pointcarlo.shapes.batches import Augmentation, ShapeBatches
from pointcarlo.shapes.protocols import NEED_NORMALS
from pointcarlo.shapes.reader import Shape
from pointcarlo.tasks import LABELS
from pointcarlo.tasks.base import AnyScores
from pointcarlo.tasks.shapes import ShapeTask, check_category
from pointcarlo.training.data import (
    DataRequest,
    check_not_input,
    check_varies,
    origins_for,
    scaled_fields,
)
from pointcarlo.training.defaults import network_arguments
from pointcarlo.training.options import Options


def prepare_shapes(task: ShapeTask, request: DataRequest) -> "ShapeData":
    """With a model to start from, its network and inputs are kept."""
    options, files, held_out = request.options, request.training, request.validation
    if not held_out:
        files, held_out = hold_out_shapes(files)
    points = options.points or (request.start.shapes.points if request.start else task.points)
    options = replace(options, points=points)
    base = request.start or _new_config(task, options)
    base = replace(
        base,
        setup=replace(base.shapes, points=points),
        relabelling=base.relabelling.replaced(options.merge, options.ignore),
    )
    names = (n for n in field_names(options.inputs or ()) if n not in AXES + NORMALS)
    defaults = base.inputs.defaults if request.start else dict.fromkeys(names)
    if LABELS in task.scopes:
        first = files[0].open(options.columns)
        found = first.label_field(label_fields(options.label_field, "label"))
        (field,) = field_names([found])
        check_not_input(field, defaults)
        base = replace(base, label_field=field)

    reader = replace(task.reader(base, (base.label_field,)), fields=defaults, is_limited=True)
    reader = replace(reader, origins=request.origins or reader.origins)
    if not set(options.sampling).isdisjoint(NEED_NORMALS):
        reader = replace(reader, needs_normals=True)
    shapes = reader.read_all([*files, *held_out], options.columns, request.progress)
    training, validation = shapes[: len(files)], shapes[len(files) :]
    if not request.start:
        fields = scaled_fields(defaults, request.origins, [shape.values for shape in training])
        if not request.origins and (origins := origins_for(fields)):
            return prepare_shapes(task, replace(request, origins=origins))
        check_varies(fields)
        base = replace(base, inputs=replace(base.inputs, fields=tuple(fields)))
    config = (
        request.start if request.start and request.is_resumed else task.describe(base, training)
    )
    for shape in validation:
        check_category(shape, config)
    is_unlabelled = ((task.targets(config, shape) == IGNORED).all() for shape in validation)
    if config.label_field and all(is_unlabelled):
        raise ValueError(
            "the validation shapes have no point to use: each one is unlabelled or ignored"
        )
    return ShapeData(task, training, validation, config, options)


def _new_config(task: ShapeTask, options: Options) -> Config:
    """It still lacks the classes and input fields, which the data decides."""
    names = set(field_names(options.inputs or ()))
    for vector in (AXES, NORMALS):
        if 0 < len(names.intersection(vector)) < len(vector):
            raise ValueError(f"inputs must have all of {', '.join(vector)}, or none of them")
    if task.learns_normals and NORMALS[0] in names:
        raise ValueError("the normals are what is learnt, so they cannot be an input")
    return Config(
        task=task.name,
        network=options.network,
        arguments=network_arguments(task, options, list(task.spacings)),
        setup=ShapeSetup(options.points, AXES[0] in names, NORMALS[0] in names, (), ()),
        inputs=Inputs(fields=(), height_cells=(), height_scale=1.0),
    )


@dataclass(frozen=True)
class ShapeData:
    task: ShapeTask
    training: list[Shape]
    validation: list[Shape]
    config: Config
    options: Options

    def class_counts(self) -> np.ndarray:
        targets = self._targets()
        return np.bincount(targets[targets != IGNORED], minlength=len(self.config.codes))

    def summary(self) -> list[str]:
        setup, counts = self.config.shapes, Counter(shape.category for shape in self.training)
        inputs = [*AXES * setup.takes_positions, *NORMALS * setup.takes_normals]
        return [
            f"training on {len(self.training):,} shapes, validating on {len(self.validation):,}",
            *(f"  {name}: {counts[name]:,} shapes" for name in setup.categories),
            "inputs: " + ", ".join(["geometry", *inputs, *self.config.inputs.defaults]),
        ]

    def batches(
        self, numbers: Iterator[int], device: torch.device, workers: int
    ) -> Iterable[Batch]:
        given = self.options
        batches = ShapeBatches(
            self.training,
            self.config,
            Augmentation(given.sampling, given.thinning, given.rotate, given.stretch, given.jitter),
            targets=None if self.task.learns_normals else self._targets(),
            per_point=self.task.per_point,
            batch_points=given.batch_points,
            seed=given.seed,
            device=device,
        )
        return map(batches.__getitem__, numbers)

    def validate(self, model: Model, device: torch.device) -> AnyScores:
        return score_shapes(runner_for(model, device), self.validation)

    def _targets(self) -> np.ndarray:
        return np.concatenate([self.task.targets(self.config, shape) for shape in self.training])
