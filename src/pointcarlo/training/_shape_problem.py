"""Setting up a run on whole shapes: the tasks "classify", "parts" and "normals"."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from pointcarlo.checkpoint import Model
from pointcarlo.data._batch import IGNORED, Batch
from pointcarlo.data._catalogue import hold_out_shapes
from pointcarlo.data._entry import Entry
from pointcarlo.data._protocols import NEED_NORMALS
from pointcarlo.data._shape_batches import Augmentation, ShapeBatches, part_targets
from pointcarlo.data._shapes import SPARE_POINTS, Shape, ShapeReader, part_label_fields
from pointcarlo.inference._segment import Progress
from pointcarlo.inference._shape_scores import AnyScores, check_categories, score_shapes
from pointcarlo.inference._shapes import ShapeRunner
from pointcarlo.io._fields import AXES, NORMALS, common_name
from pointcarlo.models._description import Description, ShapeSetup
from pointcarlo.models._inputs import Inputs
from pointcarlo.training._options import Options
from pointcarlo.training._problem import check_not_input, scaled_fields
from pointcarlo.training._recipes import network_arguments

_MAX_PARTS = 4096


@dataclass(frozen=True)
class ShapeProblem:
    training: list[Shape]
    validation: list[Shape]
    description: Description
    options: Options

    def class_counts(self) -> np.ndarray:
        described = self.description
        if described.task != "parts":
            counts = Counter(shape.category for shape in self.training)
            return np.array([counts[name] for name in described.names])
        targets = np.concatenate([part_targets(shape, described) for shape in self.training])
        return np.bincount(targets[targets != IGNORED], minlength=len(described.codes))

    def summary(self) -> list[str]:
        setup, counts = self.description.shapes, Counter(s.category for s in self.training)
        inputs = [*AXES * setup.takes_positions, *NORMALS * setup.takes_normals]
        return [
            f"training on {len(self.training):,} shapes, validating on {len(self.validation):,}",
            *(f"  {name}: {counts[name]:,} shapes" for name in setup.categories),
            "inputs: " + ", ".join(["geometry", *inputs, *self.description.inputs.defaults]),
        ]

    def batches(self, numbers: Iterator[int], device: torch.device) -> Iterable[Batch]:
        given = self.options
        change = given.sampling or (), given.thinning, given.rotate, given.stretch, given.jitter
        batches = ShapeBatches(
            self.training,
            self.description,
            Augmentation(*change),
            batch_points=given.batch_points,
            seed=given.seed,
            device=device,
        )
        return map(batches.__getitem__, numbers)

    def validate(self, model: Model, device: torch.device) -> AnyScores:
        return score_shapes(ShapeRunner(model, device), self.validation)


def prepare_shapes(
    task: str,
    training_files: Sequence[Entry],
    validation_files: Sequence[Entry],
    options: Options,
    start: Description | None,
    progress: Progress | None,
) -> ShapeProblem:
    """With a model to `start` from, its network and inputs are kept."""
    if not validation_files:
        training_files, validation_files = hold_out_shapes(training_files)
    base = start or _new_description(task, options)
    base = replace(
        base,
        setup=replace(base.shapes, points=options.points or base.shapes.points),
        relabelling=options.relabelling(base.relabelling),
    )
    defaults = base.inputs.defaults if start else dict.fromkeys(_other_inputs(options))
    if task == "parts":
        first = training_files[0].open(options.columns)
        field = common_name(first.label_field(part_label_fields(options.label_field)))
        check_not_input(field, defaults)
        base = replace(base, label_field=field)

    samples_by_normals = not set(options.sampling or ()).isdisjoint(NEED_NORMALS)
    reader = ShapeReader(
        SPARE_POINTS * base.shapes.points,
        fields=defaults,
        needs_normals=task == "normals" or base.shapes.takes_normals or samples_by_normals,
        label_fields=(base.label_field,) if task == "parts" else (),
        relabelling=base.relabelling,
    )
    shapes = reader.read_all([*training_files, *validation_files], options.columns, progress)
    training, validation = shapes[: len(training_files)], shapes[len(training_files) :]
    if not start:
        fields = scaled_fields(defaults, [shape.values for shape in training], must_vary=True)
        base = replace(base, inputs=replace(base.inputs, fields=tuple(fields)))
    description = base if task == "normals" else _with_classes(base, training)
    check_categories(validation, description)
    if task == "parts" and not any(shape.labelled.any() for shape in validation):
        raise ValueError("the validation shapes have no point of a part that is not ignored")
    return ShapeProblem(training, validation, description, options)


def _other_inputs(options: Options) -> list[str]:
    return [name for name in map(common_name, options.inputs or ()) if name not in AXES + NORMALS]


def _new_description(task: str, options: Options) -> Description:
    """Without the classes and input fields, which the data decides."""
    names = set(map(common_name, options.inputs or ()))
    for vector in (AXES, NORMALS):
        if 0 < len(names.intersection(vector)) < len(vector):
            raise ValueError(f"inputs must have all of {', '.join(vector)}, or none of them")
    if task == "normals" and NORMALS[0] in names:
        raise ValueError("the normals are what is learnt, so they cannot be an input")
    return Description(
        task=task,
        network=options.network,
        arguments=network_arguments(task, options),
        setup=ShapeSetup(options.points, AXES[0] in names, NORMALS[0] in names, (), ()),
        inputs=Inputs(fields=(), height_cells=(), height_scale=1.0),
    )


def _with_classes(base: Description, shapes: Sequence[Shape]) -> Description:
    categories = tuple(sorted({shape.category for shape in shapes}))
    if base.task == "classify":
        if len(categories) < 2:
            raise ValueError(
                f"every shape is in the folder {categories[0]!r}, and classifying needs two "
                "classes or more, laid out as <class>/<train|test>/<file>"
            )
        setup = replace(base.shapes, categories=categories)
        return replace(base, setup=setup, codes=tuple(range(len(categories))), names=categories)

    parts = sorted(
        {
            (categories.index(shape.category), code)
            for shape in shapes
            for code in np.unique(shape.labels[shape.labelled]).tolist()
        }
    )
    if not 2 <= len(parts) <= _MAX_PARTS:
        raise ValueError(
            f"training needs 2 to {_MAX_PARTS:,} parts, and field {base.label_field!r} gives "
            f"{len(parts):,}; check --label-field, --merge and --ignore"
        )
    owners, codes = zip(*parts, strict=True)
    if bare := [name for number, name in enumerate(categories) if number not in owners]:
        raise ValueError(f"the shapes in {bare[0]!r} have no point of a part that is not ignored")
    setup = replace(base.shapes, categories=categories, owners=owners)
    return replace(base, setup=setup, codes=codes, names=("",) * len(codes))
