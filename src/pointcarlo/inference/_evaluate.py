"""Scoring a model on labelled files."""

import logging
from collections.abc import Iterable, Mapping

from pointcarlo.checkpoint import Model
from pointcarlo.data._files import LABEL_FIELDS, Columns, Paths, Source, files_in
from pointcarlo.inference._device import Device
from pointcarlo.inference._scores import Scores, Tally
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.io._errors import PathName
from pointcarlo.models._classes import Relabelling, class_name

_log = logging.getLogger("pointcarlo")


def evaluate(
    data: Paths,
    *,
    model: Model | PathName,
    classes: Iterable[int] | None = None,
    merge: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    label_field: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Scores:
    """Compare a model's labels with the true ones, over all points of files and folders together.

    True classes are first merged and ignored as they were in training.

    Args:
        classes: Score only the points whose true class, after merging, is one of these. Any other
            prediction for them is a miss.
        merge: Further merges, {code: new code}, of both true and predicted classes.
        ignore: Further true classes to leave out.
        label_field: The field with the true classes. The default is the one used in training.

    The other arguments are those of `predict`.
    """
    files = files_in(data)
    further = Relabelling.of(merge, ignore)
    segmenter = Segmenter(model, device, tile_size)
    trained = segmenter.description
    only = None if classes is None else set(classes)
    for old, new in (*trained.relabelling.merge, *further.merge):
        if only and old in only:
            raise ValueError(f"class {old} cannot be scored: it is merged into {new}")

    tally = Tally(only)
    for file in files:
        source = Source(file, columns)
        field = label_field or source.label_field([trained.label_field, *LABEL_FIELDS])
        codes, known = source.labels(field)
        truth = trained.relabelling.merged(codes)
        kept = known & trained.relabelling.kept(codes) & further.kept(codes) & further.kept(truth)
        predicted = segmenter.label(source, progress)
        tally.add(further.merged(truth[kept]), further.merged(predicted[kept]))

    merges = Relabelling(trained.relabelling.merge + further.merge)
    scores = tally.scores(lambda code: class_name(code, trained.label_field, merges))
    if absent := sorted((only or set()) - scores.iou.keys()):
        _log.info("left out of the mean, having no points: class %s", ", ".join(map(str, absent)))
    return scores
