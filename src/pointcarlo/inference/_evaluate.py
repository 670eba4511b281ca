"""Scoring a model on labelled files."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pointcarlo import _checks as check
from pointcarlo.checkpoint import AERIAL, Model, load
from pointcarlo.data._catalogue import entries_to_score
from pointcarlo.data._entry import Entry
from pointcarlo.data._files import LABEL_FIELDS, Columns, Paths
from pointcarlo.data._protocols import NEED_NORMALS, PROTOCOLS, check_protocol, surviving_rows
from pointcarlo.data._shapes import SPARE_POINTS, ShapeReader, part_label_fields
from pointcarlo.inference._device import Device
from pointcarlo.inference._scores import Scores, Tally
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.inference._shape_scores import AnyScores, score_shapes
from pointcarlo.inference._shapes import ShapeRunner
from pointcarlo.io._errors import PathName
from pointcarlo.io._units import parse_units
from pointcarlo.models._classes import AS_THEY_ARE, Relabelling, class_name

_log = logging.getLogger("pointcarlo")


def evaluate(
    data: Paths,
    *,
    model: Model | PathName = AERIAL,
    split: str | None = None,
    protocol: str = "uniform",
    seed: int = 0,
    classes: Iterable[int] | None = None,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    label_field: str | None = None,
    units: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> AnyScores:
    """Compare a model's results with the truth, over files and folders together.

    True classes are first merged and ignored as they were in training.

    Args:
        split: "train", "validation", "test" or "all". The default is the test split, else the
            validation split, else every file.
        protocol: How the files are sampled first: "uniform", which keeps every point, "split",
            "gradient", "lambert" or "occlusion". The last two need normals.
        seed: Decides the protocol's draws.
        classes: For "segment": score only the points whose true class, after merging, is one of
            these. Any other prediction for them is a miss.
        merge: For "segment": further merges, {code: new code}, of true and predicted classes.
        ignore: For "segment": further true classes to leave out.
        label_field: The field with the true classes. The default is the one used in training.

    The other arguments are those of `predict`.

    Returns:
        `Scores` for "segment" and "classify", `PartScores` or `NormalScores`.
    """
    evaluation = Evaluation(
        model if isinstance(model, Model) else load(model),
        seed=seed,
        classes=None if classes is None else set(classes),
        further=Relabelling.of(merge, ignore),
        label_field=label_field,
        units=units,
        tile_size=tile_size,
        columns=columns,
        device=device,
        progress=progress,
    )
    return evaluation.scores(entries_to_score(data, split), [check_protocol(protocol)])[protocol]


@dataclass(frozen=True)
class Evaluation:
    model: Model
    seed: int = 0
    classes: set[int] | None = None
    further: Relabelling = AS_THEY_ARE
    label_field: str | None = None
    units: str | None = None
    tile_size: float | None = None
    columns: Columns = None
    device: Device = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        check.integer("seed", self.seed, 0)
        given = {"classes": self.classes, "units": self.units, "tile_size": self.tile_size}
        for name, value in (given | vars(self.further)).items():
            if self.model.task != "segment" and value not in (None, ()):
                raise ValueError(f"{name} is for segment models; this one is for {self.model.task}")
        if self.units is not None:
            parse_units(self.units)

    def possible_protocols(self, entries: Sequence[Entry]) -> list[str]:
        source = entries[0].open(self.columns)
        is_sampled_mesh = self.model.task != "segment" and source.faces() is not None
        if is_sampled_mesh or source.normals(required=False).any():
            return list(PROTOCOLS)
        source.note(f"it has no normals, so {' and '.join(NEED_NORMALS)} are left out")
        return [name for name in PROTOCOLS if name not in NEED_NORMALS]

    def scores(self, entries: Sequence[Entry], protocols: Sequence[str]) -> dict[str, AnyScores]:
        if self.model.task == "segment":
            return {name: self._score_scenes(entries, name) for name in protocols}
        trained, task = self.model._description, self.model.task
        labels = part_label_fields(self.label_field, trained.label_field) if task == "parts" else ()
        reader = ShapeReader(
            SPARE_POINTS * trained.shapes.points,
            is_limited=task == "classify",
            fields=trained.inputs.defaults,
            needs_normals=task == "normals" or trained.shapes.takes_normals,
            label_fields=labels,
            relabelling=trained.relabelling,
        )
        shapes = reader.read_all(entries, self.columns, self.progress)
        runner = ShapeRunner(self.model, self.device)
        return {
            name: score_shapes(runner, shapes, name, self.seed, self.progress) for name in protocols
        }

    def _score_scenes(self, entries: Sequence[Entry], protocol: str) -> Scores:
        segmenter = Segmenter(self.model, self.device, self.tile_size)
        trained, further, only = segmenter.description, self.further, self.classes
        for old, new in (*trained.relabelling.merge, *further.merge):
            if only and old in only:
                raise ValueError(f"class {old} cannot be scored: it is merged into {new}")

        tally = Tally(only)
        for number, entry in enumerate(entries):
            source = entry.open(self.columns)
            if protocol != "uniform":
                cloud = source.scan.points[source.finite], source.normals(required=False)
                source.keep(surviving_rows(protocol, *cloud, source.name, self.seed, number))
            field = self.label_field or source.label_field([trained.label_field, *LABEL_FIELDS])
            codes, known = source.labels(field)
            truth = trained.relabelling.merged(codes)
            kept = known & trained.relabelling.kept(codes)
            kept &= further.kept(codes) & further.kept(truth)
            predicted = segmenter.label(source, self.progress, self.units)
            tally.add(further.merged(truth[kept]), further.merged(predicted[kept]))

        merges = Relabelling(trained.relabelling.merge + further.merge)
        names = self.model.classes
        scores = tally.scores(
            lambda code: class_name(code, trained.label_field, merges) or names.get(code, "")
        )
        if absent := sorted((only or set()) - scores.iou.keys()):
            listed = ", ".join(map(str, absent))
            _log.info("left out of the mean, having no points: class %s", listed)
        return scores
