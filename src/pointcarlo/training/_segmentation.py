"""Setting up a segmentation run: its data, its model and how it is scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointcarlo.checkpoint import Description, Model
from pointcarlo.data._files import Columns
from pointcarlo.data._scenes import IGNORED, Scene, read_survey
from pointcarlo.data._split import hold_out_areas
from pointcarlo.inference._device import Device
from pointcarlo.inference._scores import Scores, Tally
from pointcarlo.inference._segment import Segmenter
from pointcarlo.io._fields import common_name
from pointcarlo.models._classes import Relabelling, class_name
from pointcarlo.models._inputs import InputField, Inputs

# Returns count from 1, so 0 can stand for "not recorded", as it does in LAS files.
_OPTIONAL_FIELDS = {"return_number": 0.0, "number_of_returns": 0.0}

# Lengths in spacings of the finest level.
_LEVELS = (1, 2, 4, 8)
_HEIGHT_CELLS = (2, 8, 24)
# Less than the sum of the radii: what lies farther away all but never changes a label.
_MARGIN = 40


@dataclass(frozen=True)
class Segmentation:
    training: list[Scene]
    validation: list[Scene]
    description: Description

    def class_counts(self) -> np.ndarray:
        return np.sum([scene.counts(len(self.description.codes)) for scene in self.training], 0)

    def class_weights(self) -> np.ndarray:
        """The paper's weights: the rarest class counts at most 4.3 times the commonest."""
        counts = self.class_counts()
        return 1 / np.log(1.2 + counts / counts.sum())

    def validate(self, model: Model, device: Device) -> Scores:
        segmenter, tally = Segmenter(model, device), Tally()
        codes = np.array(self.description.codes)
        for points, values, targets in self.validation:
            kept = targets != IGNORED
            tally.add(codes[targets[kept]], codes[segmenter.indices(points, values)[kept]])
        return tally.scores(model.classes.__getitem__)


def prepare_segmentation(
    training_files: Sequence[Path],
    validation_files: Sequence[Path],
    *,
    inputs: Sequence[str] | None,
    label_field: str | None,
    relabelling: Relabelling,
    spacing: float,
    width: int,
    columns: Columns,
    seed: int,
) -> Segmentation:
    names = _OPTIONAL_FIELDS if inputs is None else map(common_name, inputs)
    defaults = {name: _OPTIONAL_FIELDS.get(name) for name in names}
    decimals = math.ceil(-math.log10(spacing / 100))
    scenes, codes, label_field = read_survey(
        [*training_files, *validation_files],
        fields=defaults,
        label_field=label_field,
        relabelling=relabelling,
        decimals=decimals,
        columns=columns,
    )
    label_field = common_name(label_field)
    if label_field in defaults:
        raise ValueError(f"field {label_field!r} holds the classes, so it cannot be an input")

    training, validation = scenes[: len(training_files)], scenes[len(training_files) :]
    if not validation_files:
        training, validation = hold_out_areas(scenes, len(codes), seed)
    for role, part in (("training", training), ("validation", validation)):
        if all((scene.targets == IGNORED).all() for scene in part):
            raise ValueError(f"the {role} files have no point of a class that is not ignored")

    fields = _scaled_fields(defaults, training)
    varying = [column for column, field in enumerate(fields) if field.scale > 0]
    if inputs is not None and len(varying) < len(fields):
        name = next(field.name for field in fields if field.scale == 0)
        raise ValueError(f"input field {name!r} is absent or the same for every training point")
    training, validation = (
        [scene._replace(values=scene.values[:, varying]) for scene in part]
        for part in (training, validation)
    )
    description = Description(
        task="segment",
        network="UNet",
        arguments={
            "spacings": [level * spacing for level in _LEVELS],
            "width": width,
            "weighting": "normalized",
        },
        units="metre",
        decimals=decimals,
        margin=_MARGIN * spacing,
        inputs=Inputs(
            fields=tuple(fields[column] for column in varying),
            height_cells=tuple(cell * spacing for cell in _HEIGHT_CELLS),
            height_scale=spacing / 2,
        ),
        label_field=label_field,
        codes=codes,
        names=tuple(class_name(code, label_field, relabelling) for code in codes),
        relabelling=relabelling,
    )
    return Segmentation(training, validation, description)


def _scaled_fields(defaults: dict[str, float | None], scenes: list[Scene]) -> list[InputField]:
    """Each field with its mean and standard deviation."""
    fields = []
    for column, (name, default) in enumerate(defaults.items()):
        values = np.concatenate([scene.values[:, column] for scene in scenes], dtype=np.float64)
        values = values[np.isfinite(values)]
        mean, deviation = (values.mean(), values.std()) if len(values) else (0.0, 0.0)
        fields.append(InputField(name, float(mean), float(deviation), default))
    return fields
