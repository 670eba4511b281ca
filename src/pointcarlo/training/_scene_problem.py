"""Setting up a run of the task "segment": its data, its model and how it is scored."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from pointcarlo.checkpoint import Model
from pointcarlo.data._augment import scene_augmentation
from pointcarlo.data._batch import IGNORED, Batch
from pointcarlo.data._crops import CropBatches
from pointcarlo.data._entry import Entry
from pointcarlo.data._scenes import Scene, read_survey
from pointcarlo.data._split import hold_out_areas
from pointcarlo.inference._scores import Scores, Tally
from pointcarlo.inference._segment import Segmenter
from pointcarlo.io._fields import common_name
from pointcarlo.models._classes import class_name
from pointcarlo.models._description import Description, SceneSetup
from pointcarlo.models._inputs import Inputs
from pointcarlo.training._options import Options
from pointcarlo.training._problem import check_not_input, scaled_fields
from pointcarlo.training._recipes import network_arguments

# Returns count from 1, so 0 can stand for "not recorded", as it does in LAS files.
_OPTIONAL_FIELDS = {"return_number": 0.0, "number_of_returns": 0.0}

# Lengths in spacings of the finest level.
_HEIGHT_CELLS = (2, 8, 24)
# Less than the sum of the radii: what lies farther away all but never changes a label.
_MARGIN = 40


@dataclass(frozen=True)
class SceneProblem:
    training: list[Scene]
    validation: list[Scene]
    description: Description
    options: Options
    workers: int
    outdoors: bool

    def class_counts(self) -> np.ndarray:
        return np.sum([scene.counts(len(self.description.codes)) for scene in self.training], 0)

    def summary(self) -> list[str]:
        training, validation = (
            sum(len(scene.points) for scene in part) for part in (self.training, self.validation)
        )
        described = self.description
        classes = zip(described.codes, described.names, self.class_counts(), strict=True)
        return [
            f"training on {training:,} points, validating on {validation:,}",
            *(f"  class {code} {name}".rstrip() + f": {n:,} points" for code, name, n in classes),
            "inputs: " + ", ".join(["geometry", *described.inputs.defaults]),
        ]

    def batches(self, numbers: Iterator[int], device: torch.device) -> Iterable[Batch]:
        crops = CropBatches(
            self.training,
            self.description.inputs,
            spacing=self.description.scenes.spacing,
            batch_points=self.options.batch_points,
            seed=self.options.seed,
            augment=scene_augmentation(self.description, outdoors=self.outdoors),
        )
        return torch.utils.data.DataLoader(
            crops,
            batch_size=None,
            sampler=numbers,
            num_workers=self.workers,
            pin_memory=device.type == "cuda",
        )

    def validate(self, model: Model, device: torch.device) -> Scores:
        segmenter, tally = Segmenter(model, device), Tally()
        codes = np.array(self.description.codes)
        for points, values, targets in self.validation:
            kept = targets != IGNORED
            tally.add(codes[targets[kept]], codes[segmenter.indices(points, values)[kept]])
        return tally.scores(model.classes.__getitem__)


def prepare_scenes(
    training_files: Sequence[Entry],
    validation_files: Sequence[Entry],
    options: Options,
    start: Description | None,
    workers: int,
) -> SceneProblem:
    """With a model to `start` from, only the classes may differ from its description."""
    base = start or _new_description(options)
    names = _OPTIONAL_FIELDS if options.inputs is None else map(common_name, options.inputs)
    defaults = base.inputs.defaults if start else {n: _OPTIONAL_FIELDS.get(n) for n in names}
    relabelling = options.relabelling(base.relabelling)
    scenes, codes, label_field = read_survey(
        [*training_files, *validation_files],
        fields=defaults,
        label_field=options.label_field,
        relabelling=relabelling,
        decimals=base.scenes.decimals,
        columns=options.columns,
    )
    label_field = common_name(label_field)
    check_not_input(label_field, defaults)

    training, validation = scenes[: len(training_files)], scenes[len(training_files) :]
    if not validation_files:
        training, validation = hold_out_areas(scenes, len(codes), options.seed)
    for role, part in (("training", training), ("validation", validation)):
        if all((scene.targets == IGNORED).all() for scene in part):
            raise ValueError(f"the {role} files have no point of a class that is not ignored")

    inputs = base.inputs
    if not start:
        tables = [scene.values for scene in training]
        fields = scaled_fields(defaults, tables, must_vary=options.inputs is not None)
        varying = [column for column, field in enumerate(fields) if field.scale > 0]
        inputs = replace(inputs, fields=tuple(fields[column] for column in varying))
        training, validation = (
            [scene._replace(values=scene.values[:, varying]) for scene in part]
            for part in (training, validation)
        )
    known = training_files[0].layout.class_names
    description = replace(
        base,
        inputs=inputs,
        label_field=label_field,
        codes=codes,
        names=tuple(known.get(code, class_name(code, label_field, relabelling)) for code in codes),
        relabelling=relabelling,
    )
    outdoors = not training_files[0].layout.indoors
    return SceneProblem(training, validation, description, options, workers, outdoors)


def _new_description(options: Options) -> Description:
    """Without the classes and input fields, which the data decides."""
    spacing = options.spacing
    return Description(
        task="segment",
        network=options.network,
        arguments=network_arguments("segment", options),
        setup=SceneSetup(
            units="metre",
            spacing=spacing,
            decimals=math.ceil(-math.log10(spacing / 100)),
            margin=_MARGIN * spacing,
        ),
        inputs=Inputs((), tuple(cell * spacing for cell in _HEIGHT_CELLS), spacing / 2),
    )
