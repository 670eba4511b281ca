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
from pointcarlo.data._scenes import Scene
from pointcarlo.data._split import hold_out_areas, validation_scenes
from pointcarlo.data._stored import Store, StoredScene, sample_of
from pointcarlo.data._survey import SurveyReader
from pointcarlo.inference._scores import Scores, Tally
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.io._fields import common_name
from pointcarlo.models._classes import class_name
from pointcarlo.models._description import Description, SceneSetup
from pointcarlo.models._inputs import Inputs
from pointcarlo.models._unet import _WITHIN_RADIUS
from pointcarlo.training._options import Options
from pointcarlo.training._problem import check_not_input, scaled_fields
from pointcarlo.training._recipes import network_arguments

# Returns count from 1, so 0 can stand for "not recorded", as it does in LAS files.
_OPTIONAL_FIELDS = {"return_number": 0.0, "number_of_returns": 0.0}

# Lengths in spacings of the finest level.
_HEIGHT_CELLS = (2, 8, 24)
# Less than the sum of the radii: what lies farther away all but never changes a label.
_MARGIN = 40
# In metres. A scan that calls for so fine a spacing is of rooms or objects, and not of terrain.
_COARSEST_INDOORS = 0.1


@dataclass(frozen=True)
class SceneProblem:
    training: list[StoredScene]
    validation: list[Scene]
    description: Description
    options: Options
    workers: int
    outdoors: bool

    def class_counts(self) -> np.ndarray:
        return np.sum([scene.counts(len(self.description.codes)) for scene in self.training], 0)

    def summary(self) -> list[str]:
        training = sum(map(len, self.training))
        validation = sum(len(scene.points) for scene in self.validation)
        described = self.description
        classes = zip(described.codes, described.names, self.class_counts(), strict=True)
        return [
            f"training on {training:,} points, validating on {validation:,}",
            *(f"  class {code} {name}".rstrip() + f": {n:,} points" for code, name, n in classes),
            "inputs: " + ", ".join(["geometry", *described.inputs.defaults]),
            *_levels(described.arguments.get("spacings", ())),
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
            best, _ = segmenter.best_classes(points, values)
            tally.add(codes[targets[kept]], codes[best[kept]])
        return tally.scores(model.classes.__getitem__)


def prepare_scenes(
    training_files: Sequence[Entry],
    validation_files: Sequence[Entry],
    options: Options,
    start: Description | None,
    workers: int,
    progress: Progress | None,
) -> SceneProblem:
    """With a model to `start` from, only the classes may differ from its description."""
    base = start or _new_description(options)
    names = _OPTIONAL_FIELDS if options.inputs is None else map(common_name, options.inputs)
    defaults = base.inputs.defaults if start else {n: _OPTIONAL_FIELDS.get(n) for n in names}
    relabelling = options.relabelling(base.relabelling)
    reader = SurveyReader(
        defaults,
        options.label_field,
        relabelling,
        base.scenes.decimals,
        options.columns,
        options.units,
    )
    store = Store(len(defaults), base.scenes.spacing)
    scenes, codes = reader.read([*training_files, *validation_files], store, progress)
    label_field = common_name(str(reader.label_field))
    check_not_input(label_field, defaults)

    training, others = scenes[: len(training_files)], scenes[len(training_files) :]
    for role, part in (("training", training), ("validation", others)):
        if part and not any(scene.counts().any() for scene in part):
            raise ValueError(f"the {role} files have no point of a class that is not ignored")

    inputs = base.inputs
    if not start:
        tables = [scene.values for scene in sample_of(training)]
        fields = scaled_fields(defaults, tables, must_vary=options.inputs is not None)
        store.columns = [column for column, field in enumerate(fields) if field.scale > 0]
        inputs = replace(inputs, fields=tuple(fields[column] for column in store.columns))
    choose = validation_scenes if others else hold_out_areas
    validation = choose(others or training, len(codes), options.seed)
    known = training_files[0].layout.class_names
    description = replace(
        base,
        inputs=inputs,
        label_field=label_field,
        codes=codes,
        names=tuple(known.get(code, class_name(code, label_field, relabelling)) for code in codes),
        relabelling=relabelling,
    )
    outdoors = base.scenes.spacing > _COARSEST_INDOORS and not training_files[0].layout.indoors
    return SceneProblem(training, validation, description, options, workers, outdoors)


def _levels(spacings: Sequence[float]) -> Iterator[str]:
    for name, factor in {"spacings": 1, "radii": _WITHIN_RADIUS}.items() if spacings else ():
        yield f"{name}: " + ", ".join(f"{factor * length:.3g}" for length in spacings) + " m"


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
