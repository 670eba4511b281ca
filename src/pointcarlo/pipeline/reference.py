"""Scoring the classes in one set of files against those in another, with no model."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.inputs import InputFile
from pointcarlo.catalogue.source import Columns, label_fields
from pointcarlo.classes import LABEL_FIELDS, UNLABELLED
from pointcarlo.io import FileError
from pointcarlo.io.fields import common_name
from pointcarlo.io.registry import stem_of
from pointcarlo.pipeline.loop import file_errors
from pointcarlo.pipeline.outputs.scores import Scoring
from pointcarlo.progress import Progress, log, log_notes
from pointcarlo.records import kept_classes
from pointcarlo.survey.pairing import Pairs
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.scene import NO_LABEL, WITHHELD
from pointcarlo.tasks.scores import ConfusionMatrix, Scores


def compare_files(
    paths: Sequence[InputFile],
    references: Sequence[InputFile],
    field: str | None,
    scoring: Scoring,
    columns: Columns,
    progress: Progress,
    on_failure: Callable[[Path, BaseException], None],
) -> Scores:
    purpose = "which is needed for the predicted classes (--field names another field)"
    readings = (
        Reading(columns=columns, label_fields=label_fields(field), label_purpose=purpose),
        Reading(columns=columns, label_fields=label_fields(scoring.label_field)),
    )
    total = ConfusionMatrix(scoring.classes, scoring.relabelling)
    matrices, unpaired, is_standard = {}, np.zeros(2, int), True
    files = _paired_files(paths, references)
    for number, (file, reference) in enumerate(files):
        progress(number / len(files), f"comparing {file}")
        try:
            pairs, matrix = _compare(file, reference, readings, scoring)
        except file_errors() as error:
            on_failure(file, error)
            continue
        matrices[file] = matrix
        total.update(matrix)
        unpaired += pairs.unpaired
        is_standard &= common_name(pairs.readers[1].label_field) == LABEL_FIELDS[0]

    name_of = scoring.relabelling.standard_name if is_standard else lambda code: ""
    each = {f: m.scores(name_of) for f, m in matrices.items() if scoring.per_file and m.has_scores}
    return replace(total.scores(name_of), unpaired=tuple(unpaired.tolist()), files=each)


def _compare(
    file: Path, reference: Path, readings: tuple[Reading, Reading], scoring: Scoring
) -> tuple[Pairs, ConfusionMatrix]:
    pairs = Pairs((Entry(file), Entry(reference)), readings)
    relabelling = scoring.relabelling
    if kept := kept_classes(file, pairs.readers[0].label_field):
        log.warning(
            f"{file}: class {', '.join(map(str, kept))} was kept from its input, and is left out "
            "of the scores; label with --keep none to score it"
        )
        merge = dict(relabelling.merge)
        kept += [merge[code] for code in kept if code in merge]
        kept += [old for old, new in merge.items() if new in kept]
        relabelling = replace(relabelling, ignore=(*relabelling.ignore, *kept))
    matrix = ConfusionMatrix(scoring.classes, relabelling)
    for predicted, truth in pairs:
        shown = (predicted != WITHHELD) & (truth != WITHHELD)
        predicted, truth = predicted[shown], truth[shown]
        matrix.add(truth, np.where(predicted == NO_LABEL, UNLABELLED, predicted), truth != NO_LABEL)
    for reader, count in zip(pairs.readers, pairs.unpaired.tolist(), strict=True):
        log_notes(
            reader.name,
            reader.notes + [f"{count:,} points have no partner in the other file"] * bool(count),
        )
    # One file may be a part of the other, but most of that part must then pair.
    if pairs.unpaired.min() > pairs.paired:
        share = f"only {pairs.paired:,}" if pairs.paired else "none"
        raise FileError(
            file,
            f"{share} of its points can be paired with a point of {reference}, which is under "
            "half; both files must have the same coordinates",
        )
    return pairs, matrix


def _paired_files(
    paths: Sequence[InputFile], references: Sequence[InputFile]
) -> list[tuple[Path, Path]]:
    """Pairs files by their names without extensions. A repeated name counts with its subfolder."""
    if len(paths) == len(references) == 1 and paths[0].is_named and references[0].is_named:
        return [(paths[0].path, references[0].path)]
    sides = [{each.path: each.name for each in side} for side in (paths, references)]
    repeated = {name for side in sides for name, n in Counter(map(stem_of, side)).items() if n > 1}
    by_key: list[dict[str, Path]] = [{}, {}]
    for side, found in zip(sides, by_key, strict=True):
        for file, inside in side.items():
            key = str(inside.parent / stem_of(file)) if stem_of(file) in repeated else stem_of(file)
            if found.setdefault(key, file) != file:
                # A shell gives --reference only the first match, and the others count as data.
                hint = "; quote a pattern after --reference" * (
                    file.parent == references[0].path.parent
                )
                raise FileError(
                    file,
                    f"it has the name of {found[key]}, so it is unclear which file each should be "
                    f"compared with{hint}",
                )
    ours, theirs = by_key
    for found, others, missing in ((ours, theirs, "reference"), (theirs, ours, "labelled file")):
        for key in sorted(found.keys() - others.keys()):
            log.warning("%s: no %s has its name, so it is not scored", found[key], missing)
    if not ours.keys() & theirs.keys():
        raise ValueError(
            "no file has a reference of the same name, even when extensions are ignored"
        )
    return [(file, theirs[key]) for key, file in ours.items() if key in theirs]
