"""What the tasks on whole shapes share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Source, field_names, label_fields
from pointcarlo.catalogue.splits import hold_out_shapes
from pointcarlo.device import Device
from pointcarlo.io import FileError
from pointcarlo.io.fields import AXES, NORMALS
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config, ShapeSetup
from pointcarlo.model_file.inputs import Inputs
from pointcarlo.models.batch import IGNORED, Batch
from pointcarlo.models.embeddings import WithEmbeddings
from pointcarlo.progress import Progress, silent
from pointcarlo.shapes.batches import Augmentation, ShapeBatches
from pointcarlo.shapes.protocols import NEED_NORMALS, surviving_rows
from pointcarlo.shapes.reader import SPARE_POINTS, Shape, ShapeReader, at_points_of
from pointcarlo.shapes.runner import ShapeRunner
from pointcarlo.tasks.base import AnyScores, Plan, Task, check_not_input, scaled_fields
from pointcarlo.tasks.options import LABELS, Options
from pointcarlo.tasks.prediction import Prediction, Predictor, Request


class ShapeTask(Task):
    """A task on shapes of size 1.

    Attributes:
        points: The default of that option.
        spacings: The levels of a network that takes them.
        per_point: Whether the network gives a row for each point, or one for each shape.
        learns_normals: Whether they are the targets, so that every shape needs them.
        compared_network: The small network on which `compare` tries the weightings.
    """

    batch_points = (16_384, 65_536)
    points = 2048
    spacings: ClassVar[Sequence[float]]
    per_point = True
    learns_normals = False
    compared_network: str

    def describe(self, base: Config, training: Sequence[Shape], plan: Plan) -> Config:
        """The config with the classes that the shapes decide."""
        return base

    def targets(self, config: Config, shape: Shape) -> np.ndarray:
        """The index of the right output, or IGNORED, for each of the network's rows."""
        return np.empty(0, np.int64)

    @abstractmethod
    def decode(self, config: Config, category: str, outputs: Tensor) -> np.ndarray:
        """The result for one cloud."""

    @abstractmethod
    def score(
        self, config: Config, shapes: Sequence[Shape], results: Sequence[np.ndarray]
    ) -> AnyScores: ...

    def network_defaults(self, network: str) -> dict[str, Any]:
        is_from_paper = network.startswith("MC") and network in self.networks
        defaults = super().network_defaults(network) | {"inputs": [] if is_from_paper else [*AXES]}
        return defaults | {"width": 64} if network == "UNet" else defaults

    def prepare(self, plan: Plan) -> "ShapeData":
        """With a model to start from, its network and inputs are kept."""
        options, files, held_out = plan.options, plan.training, plan.validation
        if not held_out:
            files, held_out = hold_out_shapes(files)
        points = options.points or (plan.start.shapes.points if plan.start else self.points)
        options = replace(options, points=points)
        base = plan.start or self._new_config(options)
        base = replace(
            base,
            setup=replace(base.shapes, points=points),
            relabelling=base.relabelling.replaced(options.merge, options.ignore),
        )
        names = (n for n in plan.field_names(options.inputs or ()) if n not in AXES + NORMALS)
        defaults = base.inputs.defaults if plan.start else dict.fromkeys(names)
        if LABELS in self.scopes:
            first = files[0].open(options.columns)
            found = first.label_field(label_fields(options.label_field, "label"))
            (field,) = plan.field_names([found])
            check_not_input(field, defaults)
            base = replace(base, label_field=field)

        reader = replace(self.reader(base, (base.label_field,)), fields=defaults, is_limited=True)
        if not set(options.sampling).isdisjoint(NEED_NORMALS):
            reader = replace(reader, needs_normals=True)
        shapes = reader.read_all([*files, *held_out], options.columns, plan.progress)
        training, validation = shapes[: len(files)], shapes[len(files) :]
        if not plan.start:
            fields = scaled_fields(defaults, [shape.values for shape in training], must_vary=True)
            base = replace(base, inputs=replace(base.inputs, fields=tuple(fields)))
        config = self.describe(base, training, plan)
        _check_categories(validation, config)
        is_unlabelled = ((self.targets(config, shape) == IGNORED).all() for shape in validation)
        if config.label_field and all(is_unlabelled):
            raise ValueError("the validation shapes have no point with a label that is not ignored")
        return ShapeData(self, training, validation, config, options)

    def reader(self, config: Config, labels: tuple[str, ...] = ()) -> ShapeReader:
        """With the fields that may hold the `labels`, it also reads the truth."""
        return ShapeReader(
            SPARE_POINTS * config.shapes.points,
            is_limited=not self.per_point,
            fields=config.inputs.defaults,
            needs_normals=config.shapes.takes_normals or (self.learns_normals and bool(labels)),
            label_fields=labels if config.label_field else (),
            relabelling=config.relabelling,
        )

    def runner(self, model: Model, device: Device) -> ShapeRunner:
        return ShapeRunner(model, device, partial(self.decode, model._config), self.per_point)

    def evaluate(
        self,
        model: Model,
        request: Request,
        entries: Sequence[Entry],
        protocols: Sequence[str],
        device: Device,
        progress: Progress,
    ) -> dict[str, AnyScores]:
        config = model._config
        reader = self.reader(config, label_fields(request.label_field, config.label_field))
        shapes = reader.read_all(entries, request.columns, progress)
        runner = self.runner(model, device)
        return {
            name: self.score_under(name, runner, shapes, request.seed, progress)
            for name in protocols
        }

    def score_under(
        self,
        protocol: str,
        runner: ShapeRunner,
        shapes: Sequence[Shape],
        seed: int = 0,
        progress: Progress = silent,
    ) -> AnyScores:
        _check_categories(shapes, runner.config)
        sampled = [
            s.take(surviving_rows(protocol, s.points, s.normals, s.name, seed, number))
            for number, s in enumerate(shapes)
        ]
        return self.score(runner.config, sampled, runner.results(sampled, progress))

    def _new_config(self, options: Options) -> Config:
        """Without the classes and input fields, which the data decides."""
        names = set(field_names(options.inputs or ()))
        for vector in (AXES, NORMALS):
            if 0 < len(names.intersection(vector)) < len(vector):
                raise ValueError(f"inputs must have all of {', '.join(vector)}, or none of them")
        if self.learns_normals and NORMALS[0] in names:
            raise ValueError("the normals are what is learnt, so they cannot be an input")
        return Config(
            task=self.name,
            network=options.network,
            arguments=self.network_arguments(options, list(self.spacings)),
            setup=ShapeSetup(options.points, AXES[0] in names, NORMALS[0] in names, (), ()),
            inputs=Inputs(fields=(), height_cells=(), height_scale=1.0),
        )


def _check_categories(shapes: Sequence[Shape], config: Config) -> None:
    known = config.shapes.categories
    for shape in shapes:
        if known and shape.category not in known:
            raise FileError(
                shape.name,
                f"its folder makes it a {shape.category!r}, which is not among the training "
                f"shapes' categories: {', '.join(known)}",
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
        return self.task.score_under("uniform", self.task.runner(model, device), self.validation)

    def _targets(self) -> np.ndarray:
        return np.concatenate([self.task.targets(self.config, shape) for shape in self.training])


class ShapePredictor(Predictor):
    def __init__(
        self, task: ShapeTask, model: Model, request: Request, entries: Sequence[Entry]
    ) -> None:
        super().__init__(model, request)
        self.task, self.entries = task, {entry.path: entry for entry in entries}

    @abstractmethod
    def prediction(self, source: Source, shape: Shape, result: np.ndarray) -> Prediction: ...

    def category(self, entry: Entry) -> str:
        return ""

    def start(self, device: Device) -> None:
        self.runner, self._device = self.task.runner(self.model, device), device

    def open(self, file: Path, on_chunk: Callable[[], None]) -> tuple[Source, Shape]:
        category = self.category(entry := self.entries[file])
        source = entry.open(self.request.columns)
        return source, self.task.reader(self.model._config).read(source, category)

    def predict(self, opened: tuple[Source, Shape], progress: Progress) -> Prediction:
        source, shape = opened
        prediction = self.prediction(source, shape, self.runner.results([shape], progress)[0])
        if not self.request.embeddings:
            return prediction
        config, per_point = self.model._config, self.task.per_point
        runner = ShapeRunner(
            Model(WithEmbeddings(self.model._plain()), config),
            self._device,
            lambda category, rows: rows[:, config.num_outputs :].numpy(),
            per_point,
        )
        (found,) = runner.results([shape], progress)
        found = at_points_of(source, shape, found, 0) if per_point else found
        return replace(prediction, embeddings=found)
