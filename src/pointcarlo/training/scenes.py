"""Preparing scenes for training: reading them into a store, and holding out areas."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import field_names, label_fields
from pointcarlo.classes import GROUND, UNLABELLED
from pointcarlo.io.spacing import neighbor_distances
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import Batch
from pointcarlo.models.unet import WITHIN_RADIUS, UNet
from pointcarlo.pipeline.evaluate import score_scenes
from pointcarlo.pipeline.job import make_job
from pointcarlo.pipeline.outputs.scores import Scoring
from pointcarlo.progress import log_notes
from pointcarlo.survey.adjacent import Adjacency
from pointcarlo.survey.evidence import Evidence, examine
from pointcarlo.survey.files import Sites
from pointcarlo.survey.reader import RETURNS, Chunk, Reading, SceneReader
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.survey.site import Site
from pointcarlo.survey.spacing import COARSEST_INDOORS, check_unit
from pointcarlo.survey.store import Store, StoredScene, sample_of
from pointcarlo.tasks.base import AnyScores
from pointcarlo.tasks.scenes import SceneTask, TrainingLabels
from pointcarlo.training.augment import SIMULATIONS, THINNING, augment
from pointcarlo.training.augment.choice import choose_kinds
from pointcarlo.training.augment.context import AugmentContext
from pointcarlo.training.crops import CropBatches
from pointcarlo.training.data import (
    DataRequest,
    check_not_input,
    check_varies,
    origins_for,
    scaled_fields,
)
from pointcarlo.training.loader import load
from pointcarlo.training.options import Options
from pointcarlo.training.scene_config import (
    default_spacing,
    is_deep,
    new_config,
    with_stated_margin,
)
from pointcarlo.training.split import hold_out_areas, validation_scenes

# In spacings of the finest level.
_STORE_CELL = 10
# How far a deep network's crops reach, in margins.
_CROP_REACH = 1.4
_FEWEST_MEASURED, _POINTS_MEASURED = 100, 20_000


def prepare_scenes(task: SceneTask, request: DataRequest) -> "SceneData":
    """With a model to start from, only the classes may differ from its config."""
    options, start, conventions = request.options, request.start, request.training[0].conventions
    field = options.label_field or (start.label_field if start and not task.has_classes else None)
    if field is None and not task.has_classes:
        raise ValueError("--label-field must name the field with the values to learn")
    options = replace(options, label_field=field)
    reading = Reading(columns=options.columns, units=options.units)
    if not start and options.spacing is None:
        options = replace(options, spacing=default_spacing(request, reading))
    config = start or new_config(task, options)
    if not request.is_resumed:
        relabelling = config.relabelling.replaced(options.merge, options.ignore, options.either)
        config = replace(config, relabelling=relabelling)
    names = RETURNS if options.inputs is None else field_names(options.inputs)
    reading = replace(
        reading,
        fields=config.inputs.defaults if start else {name: RETURNS.get(name) for name in names},
        origins=config.inputs.origins if start else request.origins,
        decimals=config.scenes.decimals,
        label_fields=label_fields(field),
        carried=request.carried,
        needs_labels=not request.for_own_loop or field is not None,
        has_classes=task.has_classes,
        relabelling=config.relabelling,
    )
    cell = _STORE_CELL * config.scenes.spacing
    store = Store(reading.columns_of_values, cell, has_classes=task.has_classes, ranked=True)
    scenes, counts, field, floats = _read(task, request, reading, store)
    training, others = scenes[: len(request.training)], scenes[len(request.training) :]
    check_not_input(field, reading.fields)

    samples = sample_of(training)
    evidence = (
        examine(samples, config.scenes.spacing) if task.has_classes else Evidence(True, False)
    )
    labels = TrainingLabels(counts, samples, evidence, conventions.class_names)
    if not start:
        tables = [sample.values for sample in samples]
        fields = scaled_fields(reading.fields, reading.origins, tables)
        if not request.origins and (origins := origins_for(fields)):
            return prepare_scenes(task, replace(request, options=options, origins=origins))
        check_varies(fields if options.inputs else ())
        store.columns = [column for column, each in enumerate(fields) if each.scale > 0]
        inputs = replace(config.inputs, fields=tuple(fields[i] for i in store.columns))
        config = replace(config, inputs=inputs)
        store.columns += range(len(reading.fields), reading.columns_of_values)
    indoors = conventions.indoors or config.scenes.spacing <= COARSEST_INDOORS
    known = counts.keys() - {NO_LABEL, UNLABELLED, *config.relabelling.ignore}
    if request.for_own_loop and len(known) < 2 and not known & config.relabelling.sets().keys():
        config = replace(config, label_field=field)  # it has no classes, as raw scans have none
    elif not request.is_resumed:
        config = task.describe(replace(config, label_field=field), labels, start)
        config = _with_ground(config, evidence, options.ground, indoors)
        config = config if start else with_stated_margin(config)
    kinds = choose_kinds(options.augment, config, labels, is_deep=is_deep(config), indoors=indoors)
    if request.carried:  # a simulated point would have no true value of them
        if simulated := [kind for kind in options.augment or () if kind in SIMULATIONS]:
            raise ValueError(
                f"the augmentation {simulated[0]} cannot carry further fields, since its "
                "simulated points have no values for them"
            )
        kinds = [kind for kind in kinds if kind not in SIMULATIONS]

    groups = task.groups(config)
    if request.for_own_loop and not all(scene.counts(groups).any() for scene in training):
        groups = [*groups, *sorted(counts.keys() - {*groups})]  # crops centre on any point
    for role, part in (("training", training), ("validation", others)):
        if part and not any(scene.counts(groups).any() for scene in part):
            raise ValueError(
                f"the {role} files have no point to use: each one is unlabelled or ignored"
            )
    choose = validation_scenes if others else hold_out_areas
    validation = (
        choose(others or training, groups, options.seed) if not request.for_own_loop else []
    )
    adjacent = _adjacent(request.training, training, reading, config) if is_deep(config) else []
    return SceneData(
        task,
        training,
        validation,
        config,
        replace(options, augment=kinds),
        adjacent,
        groups,
        floats,
    )


def _read(
    task: SceneTask, request: DataRequest, reading: Reading, store: Store
) -> tuple[list[StoredScene], Counter[int], str, set[str]]:
    """Returns each file's scene, the labels' counts and field, and the carried fields of floats."""
    floats: set[str] = set()
    scenes, counts, files = [], Counter[int](), [*request.training, *request.validation]
    for number, entry in enumerate(files):
        request.progress(number / len(files), f"reading {entry.path}")
        reader, parts = SceneReader(entry, reading), []
        for part in (part for added in reader.map(store.add) for part in added):
            parts.append(part)
            counts.update(part.counts)
            task.check_labels(counts, reading.relabelling, reader.label_field)
        log_notes(entry.path, reader.notes)
        scenes.append(StoredScene(store, parts))
        if reading.units is None and not request.is_resumed:
            spacing = store.cell / _STORE_CELL
            check_unit(entry.path, _distance_between(scenes[-1]), reader.has_unit, spacing)
        floats |= reader.float_fields
        if counts.keys() - {NO_LABEL}:  # the first file with labels decides the field
            reading = replace(reading, label_fields=(reader.label_field,))
    return scenes, counts, field_names(reading.label_fields)[0], floats


def _distance_between(scene: StoredScene) -> float:
    """Returns roughly how far apart the points lie, or NaN if they are too few to tell.

    `scene.spacing()` cannot exceed the side of a cell, and the cells for training are too small.
    """
    stride = len(scene) // _POINTS_MEASURED + 1
    if len(scene) < _FEWEST_MEASURED:
        return math.nan
    distances = neighbor_distances(scene.every(stride).points)
    return float(np.median(distances)) / math.sqrt(stride) if len(distances) else math.nan


def _with_ground(config: Config, evidence: Evidence, asked: str | None, indoors: bool) -> Config:
    has_ground = GROUND in config.codes and not evidence.contradicts
    if asked == "checked" and not has_ground:
        raise ValueError(
            "--ground checked needs a ground class: class 2 must be the lowest surface in the "
            "training files"
        )
    is_named = has_ground and config.names[config.codes.index(GROUND)] == "ground"
    checks = asked == "checked" if asked else is_named and not indoors
    return replace(config, setup=replace(config.scenes, checked_ground=checks))


def _adjacent(
    files: Sequence[Entry], scenes: Sequence[StoredScene], reading: Reading, config: Config
) -> list[list[int]]:
    """Returns for each file the numbers of those that its crops run on into."""
    adjacency = Adjacency(files, reading, config.scenes.spacing, _crop_reach(config))
    numbers = {entry.path: number for number, entry in enumerate(files)}
    found = []
    for entry, scene in zip(files, scenes, strict=True):
        near = {other: scenes[numbers[other]] for other in adjacency.near(entry.path)[0]}
        found.append([numbers[other] for other in adjacency.of_one_scene(entry.path, scene, near)])
    return found


def _crop_reach(config: Config) -> float:
    return _CROP_REACH * max(config.scenes.margin, config.scenes.context) if is_deep(config) else 0


@dataclass(frozen=True)
class SceneData:
    task: SceneTask
    training: list[StoredScene]
    validation: list[Scene]
    config: Config
    options: Options
    adjacent: list[list[int]]
    groups: Sequence[int]
    """Crops centre on points of these."""
    float_fields: set[str]

    def class_counts(self) -> np.ndarray:
        return np.sum([scene.counts(self.task.groups(self.config)) for scene in self.training], 0)

    def summary(self) -> list[str]:
        config, validation = self.config, sum(len(scene.points) for scene in self.validation)
        sets = {
            code: f"(one of {str(each)[1:-1]})" for code, each in config.relabelling.sets().items()
        }
        names = dict(zip(config.codes, config.names, strict=True)) | sets
        classes = zip(names, names.values(), self.class_counts(), strict=False)
        spacings = config.arguments.get("spacings", ())
        return [
            f"training on {sum(map(len, self.training)):,} points, validating on {validation:,}",
            *(f"  class {code} {name}".rstrip() + f": {n:,} points" for code, name, n in classes),
            "inputs: " + ", ".join(["geometry", *config.inputs.defaults]),
            "augmentation: " + ", ".join(self.options.augment or ()),
            *(
                f"{name}: " + ", ".join(f"{factor * length:.3g}" for length in spacings) + " m"
                for name, factor in {"spacings": 1, "radii": WITHIN_RADIUS}.items()
                if spacings and (factor == 1 or config.network == UNet.__name__)
            ),
        ]

    def crops(self) -> CropBatches:
        config, options = self.config, self.options
        context = AugmentContext(
            options.augment or (), config.scenes.spacing, config.inputs.fields, config.codes
        )
        return CropBatches(
            self.training,
            config.inputs,
            spacing=config.scenes.spacing,
            batch_points=options.batch_points,
            seed=options.seed,
            groups=self.groups,
            prepare=partial(_prepared, context, partial(self.task.encode, config)),
            thins=THINNING in context.kinds,
            context=_crop_reach(config),
            adjacent=self.adjacent,
        )

    def batches(
        self, numbers: Iterator[int], device: torch.device, workers: int
    ) -> Iterable[Batch]:
        return load(self.crops(), numbers, self.options.batch_points, device, workers)

    def validate(self, model: Model, device: torch.device) -> AnyScores:
        job = make_job(model, {}, [Scoring()])
        return score_scenes(job, Sites(self._areas), list(self._areas), device)

    @cached_property
    def _areas(self) -> dict[Path, Site]:
        """The validation scenes, stored as `evaluate` stores its files."""
        fields, cell, areas = self.config.inputs.fields, self.config.scenes.cell, {}
        store = Store(len(fields), cell, has_classes=self.task.has_classes)
        for number, scene in enumerate(self.validation, 1):
            name, count = f"validation area {number}", len(scene.points)
            parts = store.add(Chunk(*scene, np.arange(count)))
            areas[Path(name)] = Site(name, count, StoredScene(store, parts))
        return areas


def _prepared(
    context: AugmentContext,
    encode: Callable[[np.ndarray], np.ndarray],
    crop: Scene,
    rng: np.random.Generator,
) -> Scene:
    crop = augment(crop, context, rng)
    return crop._replace(targets=encode(crop.targets))
