"""A copy of a file with one label per point."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pointcarlo.io._errors import FileError, PathName, blaming
from pointcarlo.io._fields import AXES, COLOURS, common_name, fits, unused_name
from pointcarlo.io._formats import LAS, format_of, output_format_of, read, write_with_notes


def check_label_output(
    source: PathName, destination: PathName, *, field: str, codes: Iterable[int]
) -> None:
    """Refuse now what `write_labels` would refuse after the work of labelling."""
    source, destination = Path(source), Path(destination)
    _check_destination(source, destination, field, codes)
    if format_of(destination) is LAS and format_of(source) is not LAS:
        from pointcarlo.io._las.writer import check_finite

        try:
            points = read(source).points
        except FileError:  # the caller's own read, with its column names, is the judge of that
            return
        with blaming(destination, "it cannot be written"):
            check_finite(points)


def _check_destination(source: Path, destination: Path, field: str, codes: Iterable[int]) -> None:
    source_format, output_format = format_of(source), output_format_of(destination)
    if destination.is_dir():
        raise FileError(destination, "it is a folder; give a file name")
    if destination.exists() and source.exists() and destination.samefile(source):
        raise FileError(destination, "it is the input, which is never overwritten")
    if not field.strip() or common_name(field) in AXES or field in COLOURS:
        raise FileError(destination, f"labels cannot go in a field named {field!r}")
    if output_format is LAS:
        from pointcarlo.io._las import relabel

        numbers = np.array(list(codes), dtype=np.int64)
        with blaming(source, "it is damaged, or is not LAS"):
            relabel.check(source if source_format is LAS else None, field, numbers)


def write_labels(
    source: PathName,
    destination: PathName,
    labels: np.ndarray,
    *,
    field: str = "classification",
    labelled: np.ndarray | None = None,
    columns: str | Sequence[str] | None = None,
) -> list[str]:
    """Copy `source` with `labels` [N] in `field`, and return notes for the user.

    Rows outside the mask `labelled` keep the value they had; in a new field they get 0, or -1
    where 0 is one of the labels.
    """
    source, destination = Path(source), Path(destination)
    labels = np.asarray(labels)
    labelled = np.ones(len(labels), bool) if labelled is None else np.asarray(labelled, bool)
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or labelled.shape != labels.shape:
        raise ValueError("labels and labelled must each hold one integer per point")
    codes = np.unique(labels[labelled])
    _check_destination(source, destination, field, codes)
    if format_of(source) is LAS and format_of(destination) is LAS:
        from pointcarlo.io._las import relabel

        return relabel.relabel(source, destination, labels, labelled, field)

    scan = read(source, columns=columns)
    if len(scan) != len(labels):
        raise FileError(source, f"it has {len(scan):,} points for {len(labels):,} labels")
    name = field if field in scan.fields else common_name(field)
    notes = []
    previous = scan.fields.get(name)
    if previous is not None and (previous.ndim != 1 or previous.dtype.kind not in "biuf"):
        kept_name = unused_name(f"source_{name}", scan.fields)
        scan.fields[kept_name], previous = scan.fields.pop(name), None
        notes.append(f"field {name!r} does not hold class codes, so it is kept as {kept_name!r}")
    if previous is None:
        name, previous = field, np.array(-1 if 0 in codes else 0)
    elif name != "classification":
        notes.append(f"the labels replace the values in field {name!r}")
    values = np.where(labelled, labels.astype(np.int64), previous)
    narrow = next((dtype for dtype in (np.uint8, np.int32) if fits(values, dtype)), values.dtype)
    scan.fields[name] = values.astype(narrow)
    return notes + write_with_notes(destination, scan)
