"""Scoring the classes in one set of files against those in another, with no model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import label_fields
from pointcarlo.catalogue.splits import input_files
from pointcarlo.classes import LABEL_FIELDS, UNLABELLED, Relabelling
from pointcarlo.io import FileError
from pointcarlo.io.fields import common_name
from pointcarlo.io.registry import suffix_of
from pointcarlo.progress import Progress, log, log_notes
from pointcarlo.survey.pairing import Pairs
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.scene import NO_LABEL, WITHHELD
from pointcarlo.tasks.prediction import Request
from pointcarlo.tasks.scores import Scores, Tally


def compare_files(
    paths: Sequence[Path], references: Sequence[Path], request: Request, progress: Progress
) -> Scores:
    relabelling = Relabelling.of(request.merge, request.ignore, request.either)
    readings = (
        Reading(
            columns=request.columns,
            label_fields=label_fields(request.field),
            label_purpose="for the predicted classes (--field names another)",
        ),
        Reading(columns=request.columns, label_fields=label_fields(request.label_field)),
    )
    files = _paired_files(paths, references)
    total, tallies, unpaired, is_standard = (
        Tally(request.classes, relabelling),
        {},
        np.zeros(2, int),
        True,
    )
    for number, (file, reference) in enumerate(files):
        progress(number / len(files), f"comparing {file}")
        pairs = Pairs((Entry(file), Entry(reference)), readings)
        tallies[file] = tally = Tally(request.classes, relabelling)
        for predicted, truth in pairs:
            shown = (predicted != WITHHELD) & (truth != WITHHELD)
            predicted, truth = predicted[shown], truth[shown]
            tally.add(
                truth, np.where(predicted == NO_LABEL, UNLABELLED, predicted), truth != NO_LABEL
            )
        total.update(tally)
        for reader, count in zip(pairs.readers, pairs.unpaired.tolist(), strict=True):
            log_notes(
                reader.name, [*reader.notes, *[f"{count:,} points have no partner"] * bool(count)]
            )
        if pairs.unpaired.all() and tally.is_empty:
            raise FileError(file, f"none of its points lies at a point of {reference}")
        unpaired += pairs.unpaired
        is_standard &= common_name(pairs.readers[1].label_field) == LABEL_FIELDS[0]

    name_of = relabelling.standard_name if is_standard else lambda code: ""
    each = {
        file: tally.scores(name_of)
        for file, tally in tallies.items()
        if request.per_file and tally.has_scores
    }
    return replace(total.scores(name_of), unpaired=tuple(unpaired.tolist()), files=each)


def _paired_files(paths: Sequence[Path], references: Sequence[Path]) -> list[tuple[Path, Path]]:
    """By their names without extensions and, where a name occurs twice, by their subfolders too."""
    if len(paths) == len(references) == 1 and paths[0].is_file() and references[0].is_file():
        return [(paths[0], references[0])]
    sides = [
        {
            file: file.relative_to(path if path.is_dir() else path.parent)
            for path in side
            for file in input_files(path)
        }
        for side in (paths, references)
    ]
    repeated = {name for side in sides for name, n in Counter(map(_stem, side)).items() if n > 1}
    by_key: list[dict[str, Path]] = [{}, {}]
    for side, found in zip(sides, by_key, strict=True):
        for file, inside in side.items():
            key = str(inside.parent / _stem(file)) if _stem(file) in repeated else _stem(file)
            if found.setdefault(key, file) != file:
                # A shell gives --reference only the first match, and the others count as data.
                hint = "; quote a pattern after --reference" * (file.parent == references[0].parent)
                raise FileError(
                    file, f"it has the name of {found[key]}, so their partners are unclear{hint}"
                )
    ours, theirs = by_key
    for found, others, missing in ((ours, theirs, "reference"), (theirs, ours, "labelled file")):
        for key in sorted(found.keys() - others.keys()):
            log.warning("%s: no %s has its name, so it is not scored", found[key], missing)
    if not ours.keys() & theirs.keys():
        raise ValueError("no file has a reference of the same name, without extensions")
    return [(file, theirs[key]) for key, file in ours.items() if key in theirs]


def _stem(file: Path) -> str:
    return file.name[: len(file.name) - len(suffix_of(file))]
