"""What the tasks on scenes share: training on crops, and predicting and scoring tile by tile."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import label_fields
from pointcarlo.device import Device
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config, SceneSetup
from pointcarlo.model_file.inputs import Inputs
from pointcarlo.model_file.model import outline
from pointcarlo.models.batch import Batch
from pointcarlo.models.registry import parameters_of
from pointcarlo.models.unet import WITHIN_RADIUS, UNet
from pointcarlo.pipeline.runner import SceneRunner, check_tile_size
from pointcarlo.progress import Progress, log, log_notes, share_of
from pointcarlo.shapes.protocols import sampled_entry
from pointcarlo.survey.files import Survey
from pointcarlo.survey.reader import RETURNS, Reading, SceneReader
from pointcarlo.survey.scene import Scene
from pointcarlo.survey.spacing import check_unit, measure_spacing, proposed_spacing
from pointcarlo.survey.store import Store, StoredScene, sample_of
from pointcarlo.tasks.base import AnyScores, Plan, Task, check_not_input, scaled_fields
from pointcarlo.tasks.options import Options
from pointcarlo.tasks.prediction import Request
from pointcarlo.threads import map_ahead
from pointcarlo.training.augment import THINNING, augment
from pointcarlo.training.augment.context import Context
from pointcarlo.training.crops import CropBatches
from pointcarlo.training.loader import load
from pointcarlo.training.split import hold_out_areas, validation_scenes

_LEVELS = 4
# Lengths in spacings of the finest level.
_HEIGHT_CELLS = (2, 8, 24)
_STORE_CELL = 10
# Less than the sum of the radii: what lies farther away all but never changes a label.
_MARGIN = 40
# For a deep network, in margins.
_CROP_REACH = 1.4
# In metres. A scan that calls for so fine a spacing is of rooms or objects, and not of terrain.
COARSEST_INDOORS = 0.1


class Scorer(Protocol):
    @property
    def has_scores(self) -> bool: ...

    def add(self, labels: np.ndarray, results: Sequence[np.ndarray]) -> None:
        """A block's true labels, and what `decode` gave for it."""

    def scores(self) -> Any:
        """A dataclass of scores, with the field `files`."""


class SceneTask(Task):
    networks: ClassVar = {"UNet": {}, "MCSegScanNet": {}}
    batch_points = (40_000, 200_000)
    takes: ClassVar[tuple[str, ...]] = (
        "out",
        "field",
        "units",
        "tile_size",
        "separate",
        "ray",
        "per_file",
    )
    has_classes = True

    @abstractmethod
    def describe(
        self, base: Config, labels: Counter[int], samples: Sequence[Scene], plan: Plan
    ) -> tuple[Config, list[str]]:
        """The config with what the labels decide, and the kinds of augmentation to use."""

    @abstractmethod
    def groups(self, config: Config) -> Sequence[int]:
        """The store's groups of points that have something to teach."""

    @abstractmethod
    def encode(self, config: Config, labels: np.ndarray) -> np.ndarray:
        """A batch's targets."""

    @abstractmethod
    def decode(self, config: Config, outputs: Tensor) -> Sequence[Tensor]:
        """A tile's results."""

    @abstractmethod
    def scorer(self, config: Config, request: Request) -> Scorer: ...

    def check_labels(self, labels: Counter[int], reading: Reading, field: str) -> None:
        """Called with the counts so far while the files are read, so that a refusal is quick."""

    def prepare(self, plan: Plan) -> "SceneData":
        """With a model to start from, only the classes may differ from its config."""
        options = plan.options
        reading = Reading(columns=options.columns, units=options.units, legacy=plan.legacy)
        if not plan.start and options.spacing is None:
            options = replace(options, spacing=_default_spacing(plan, reading))
        base = plan.start or self._new_config(options)
        names = RETURNS if options.inputs is None else plan.field_names(options.inputs)
        reading = replace(
            reading,
            fields=base.inputs.defaults if plan.start else {n: RETURNS.get(n) for n in names},
            decimals=base.scenes.decimals,
            label_fields=label_fields(options.label_field),
            has_classes=self.has_classes,
            relabelling=base.relabelling.replaced(options.merge, options.ignore, options.either),
        )
        cell = _STORE_CELL * base.scenes.spacing
        store = Store(len(reading.fields), cell, has_classes=self.has_classes, ranked=True)
        scenes, labels, field = self._read(plan, reading, store)
        training, others = scenes[: len(plan.training)], scenes[len(plan.training) :]
        check_not_input(field, reading.fields)

        base = replace(base, label_field=field, relabelling=reading.relabelling)
        samples = sample_of(training)
        if not plan.start:
            tables = [sample.values for sample in samples]
            fields = scaled_fields(reading.fields, tables, must_vary=options.inputs is not None)
            store.columns = [column for column, each in enumerate(fields) if each.scale > 0]
            inputs = replace(base.inputs, fields=tuple(fields[i] for i in store.columns))
            base = replace(base, inputs=inputs)
        config, kinds = self.describe(base, labels, samples, plan)
        config = config if plan.start else _with_stated_margin(config)
        groups = self.groups(config)
        for role, part in (("training", training), ("validation", others)):
            if part and not any(scene.counts(groups).any() for scene in part):
                raise ValueError(f"the {role} files have no point with a label that is not ignored")
        choose = validation_scenes if others else hold_out_areas
        validation = choose(others or training, groups, options.seed) if plan.validates else []
        adjacent = _adjacent(plan.training, reading, config) if is_deep(config) else []
        return SceneData(
            self, training, validation, config, replace(options, augment=kinds), adjacent
        )

    def evaluate(
        self,
        model: Model,
        request: Request,
        entries: Sequence[Entry],
        protocols: Sequence[str],
        device: Device,
        progress: Progress,
    ) -> dict[str, AnyScores]:
        config, scores = model._config, {}
        fields = label_fields(request.label_field, config.label_field)
        runner = SceneRunner(model, device, partial(self.decode, config), request.tile_size)
        for protocol in protocols:
            scorer, files = self.scorer(config, request), {}
            sampled = [
                sampled_entry(entry, protocol, request.columns, request.seed, number)
                for number, entry in enumerate(entries)
            ]
            survey = self.survey(config, request, sampled, label_fields=fields)
            for number, site in enumerate(map_ahead(survey.open, [e.path for e in entries], 1)):
                if (field := site.file.label_field) != fields[0]:
                    log_notes(site.file.name, [f"the truth is taken from its field {field!r}"])
                own = self.scorer(config, request)
                for records, results, _ in runner.blocks(
                    site, share_of(progress, number, len(entries))
                ):
                    for each in (scorer, own) if request.per_file else (scorer,):
                        each.add(records["label"], results)
                if own.has_scores:
                    files[entries[number].path] = own.scores()
            scores[protocol] = replace(scorer.scores(), files=files)
        return scores

    def survey(
        self,
        config: Config,
        request: Request,
        entries: Sequence[Entry],
        further_reach: float = 0,
        **labels: Any,
    ) -> Survey:
        check_tile_size(request.tile_size, setup := config.scenes)
        reading = Reading(
            fields=config.inputs.defaults,
            decimals=setup.decimals,
            columns=request.columns,
            units=request.units,
            has_classes=self.has_classes,
            **labels,
        )
        return Survey(
            entries,
            reading,
            setup,
            max(setup.reach(config.inputs), setup.context) + further_reach,
            separate=request.separate,
        )

    def _new_config(self, options: Options) -> Config:
        """Without the classes and input fields, which the data decides."""
        spacing, levels = options.spacing, options.levels or _LEVELS
        if levels != _LEVELS and "spacings" not in parameters_of(options.network):
            raise ValueError(
                f"levels does not apply to network {options.network}, which takes no spacings"
            )
        cells = () if options.heights == "none" else _HEIGHT_CELLS
        arguments = self.network_arguments(options, [2**level * spacing for level in range(levels)])
        margin, context = _MARGIN * spacing * 2 ** max(0, levels - _LEVELS), 0.0
        if options.network == UNet.__name__ and levels > _LEVELS:
            fine = arguments.setdefault("fine_levels", _LEVELS)
            if isinstance(fine, int) and fine < levels:
                margin, context = margin / 2 ** (levels - max(fine, _LEVELS)), margin
        return Config(
            task=self.name,
            network=options.network,
            arguments=arguments,
            setup=SceneSetup(
                units="metre",
                spacing=spacing,
                decimals=math.ceil(-math.log10(spacing / 100)),
                margin=margin,
                context=context,
            ),
            inputs=Inputs((), tuple(cell * spacing for cell in cells), spacing / 2),
        )

    def _read(
        self, plan: Plan, reading: Reading, store: Store
    ) -> tuple[list[StoredScene], Counter[int], str]:
        """A scene for each file, their labels' counts, and the field, which the first decides."""
        scenes, labels, files = [], Counter[int](), [*plan.training, *plan.validation]
        for number, entry in enumerate(files):
            plan.progress(number / len(files), f"reading {entry.path}")
            reader, runs = SceneReader(entry, reading), []
            for run in (run for part in reader.map(store.add) for run in part):
                runs.append(run)
                labels.update(run.counts)
                self.check_labels(labels, reading, reader.label_field)
            log_notes(entry.path, reader.notes)
            scenes.append(StoredScene(store, runs))
            reading = replace(reading, label_fields=(reader.label_field,))
        return scenes, labels, plan.field_names(reading.label_fields)[0]


def is_deep(config: Config) -> bool:
    """Whether the network has more levels than the default, and so needs wider crops."""
    return len(config.arguments.get("spacings", ())) > _LEVELS


def _adjacent(files: Sequence[Entry], reading: Reading, config: Config) -> list[list[int]]:
    """For each file, the numbers of those that its crops run on into."""
    survey = Survey(files, reading, config.scenes, _crop_reach(config), separate=False)
    numbers = {entry.path: number for number, entry in enumerate(files)}
    return [[numbers[other] for other in survey.around(entry.path)] for entry in files]


def _crop_reach(config: Config) -> float:
    return _CROP_REACH * max(config.scenes.margin, config.scenes.context) if is_deep(config) else 0


def _with_stated_margin(config: Config) -> Config:
    margin = getattr(outline(config), "margin", None)
    if margin is None:
        return config
    if (
        isinstance(margin, bool)
        or not isinstance(margin, Real)
        or not 0 <= float(margin) < math.inf
    ):
        raise ValueError(f"network {config.network}: margin must be metres, not {margin!r}")
    return replace(config, setup=replace(config.scenes, margin=float(margin)))


def _default_spacing(plan: Plan, reading: Reading) -> float:
    if plan.options.network == "MCSegScanNet":
        return COARSEST_INDOORS  # the finest level of the paper's network for rooms
    if spacing := plan.training[0].layout.spacing:
        return spacing
    plan.progress(0, "measuring the point spacing")
    spacing = proposed_spacing(distance := measure_spacing(plan.training, reading))
    if reading.units is None:
        check_unit("the data", distance)
    log.info(f"points lie {distance:.2g} m apart, so --spacing is taken to be {spacing:g}")
    return spacing


@dataclass(frozen=True)
class SceneData:
    task: SceneTask
    training: list[StoredScene]
    validation: list[Scene]
    config: Config
    options: Options
    adjacent: list[list[int]]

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
        context = Context(
            options.augment or (), config.scenes.spacing, config.inputs.fields, config.codes
        )
        return CropBatches(
            self.training,
            config.inputs,
            spacing=config.scenes.spacing,
            batch_points=options.batch_points,
            seed=options.seed,
            groups=self.task.groups(config),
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
        runner = SceneRunner(model, device, partial(self.task.decode, self.config))
        scorer = self.task.scorer(self.config, Request())
        for points, values, labels in self.validation:
            scorer.add(labels, runner.run(points, values, len(points)))
        return scorer.scores()


def _prepared(
    context: Context,
    encode: Callable[[np.ndarray], np.ndarray],
    crop: Scene,
    rng: np.random.Generator,
) -> Scene:
    crop = augment(crop, context, rng)
    return crop._replace(targets=encode(crop.targets))
