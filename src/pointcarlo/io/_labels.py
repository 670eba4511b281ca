"""A copy of a file with one label per point."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pointcarlo.io._atomic import BeforeRename
from pointcarlo.io._column import Column
from pointcarlo.io._errors import FileError, PathName, blaming
from pointcarlo.io._fields import AXES, COLOURS, common_name, fits, unused_name
from pointcarlo.io._formats import (
    LAS,
    check_start,
    format_of,
    output_format_of,
    read,
    write_with_notes,
)
from pointcarlo.io._scan import Scan


def check_label_output(
    source: PathName,
    destination: PathName,
    *,
    field: str,
    codes: Iterable[int],
    confidence: str | None = None,
) -> list[str]:
    """Refuse now what `write_labels` would refuse after the work, and return notes for the user."""
    source, destination = Path(source), Path(destination)
    nothing = np.empty(0)
    new = _columns(field, nothing, codes, None if confidence is None else (confidence, nothing))
    _check_destination(source, destination, new)
    if format_of(destination) is not LAS:
        return []
    from pointcarlo.io.formats.las import relabel
    from pointcarlo.io.formats.las.writer import check_finite

    with blaming(source, "it is damaged, or is not LAS"):
        if format_of(source) is LAS:
            check_start(source, LAS)
            existing = relabel.check(source, new, destination.suffix.lower() == ".laz")
            return [_replacing_note(name) for name in existing if name != "classification"]
        relabel.check(None, new, compress=False)
    try:
        points = read(source).points
    except FileError:  # the caller's own read, with its column names, is the judge of that
        return []
    with blaming(destination, "it cannot be written"):
        check_finite(points)
    return []


def write_labels(
    source: PathName,
    destination: PathName,
    labels: np.ndarray,
    *,
    field: str = "classification",
    labelled: np.ndarray | None = None,
    codes: Iterable[int] | None = None,
    confidence: tuple[str, np.ndarray] | None = None,
    columns: str | Sequence[str] | None = None,
    before_rename: BeforeRename = None,
) -> list[str]:
    """Copy `source` with `labels` [N] in `field`, and return notes for the user.

    Rows outside the mask `labelled` keep the value they had; in a new field they get 0, or -1
    where 0 is a label. `codes` are the labels that could occur, so that a new field has one type
    in all files. `confidence` is the name and the values of a further field.
    """
    source, destination = Path(source), Path(destination)
    labels = np.asarray(labels)
    labelled = np.ones(len(labels), bool) if labelled is None else np.asarray(labelled, bool)
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or labelled.shape != labels.shape:
        raise ValueError("labels and labelled must each hold one integer per point")
    codes = np.unique(labels[labelled]) if codes is None else codes
    new = _columns(field, labels, codes, confidence, has_gaps=not labelled.all())
    _check_destination(source, destination, new)
    if format_of(source) is LAS and format_of(destination) is LAS:
        from pointcarlo.io.formats.las import relabel

        return relabel.relabel(source, destination, new, labelled, before_rename)

    scan = read(source, columns=columns)
    if len(scan) != len(labels):
        raise FileError(source, f"it has {len(scan):,} points for {len(labels):,} labels")
    notes = [note for column in new for note in _put(scan, column, labelled)]
    return notes + write_with_notes(destination, scan, before_rename)


def _columns(
    field: str,
    labels: np.ndarray,
    codes: Iterable[int],
    confidence: tuple[str, np.ndarray] | None,
    has_gaps: bool = False,
) -> list[Column]:
    numbers = np.array(list(codes), np.int64)
    missing = -1 if has_gaps and 0 in numbers else 0
    dtype = np.dtype(next(t for t in ("<u1", "<i4", "<i8") if fits(np.r_[numbers, missing], t)))
    columns = [Column(field, labels, numbers, dtype, missing)]
    return [*columns, Column(*confidence, None, np.dtype("<f4"), 0)] if confidence else columns


def _check_destination(source: Path, destination: Path, columns: Sequence[Column]) -> None:
    output_format_of(destination)
    if destination.is_dir():
        raise FileError(destination, "it is a folder; give a file name")
    if destination.exists() and source.exists() and destination.samefile(source):
        raise FileError(destination, "it is the input, which is never overwritten")
    for field, *_ in columns:
        if not field.strip() or common_name(field) in AXES or field in COLOURS:
            raise FileError(destination, f"labels cannot go in a field named {field!r}")
    if len({common_name(column.field) for column in columns}) < len(columns):
        raise FileError(destination, "the labels and the confidence cannot share a field")


def _put(scan: Scan, column: Column, labelled: np.ndarray) -> list[str]:
    name = column.field if column.field in scan.fields else common_name(column.field)
    notes = []
    previous = scan.fields.get(name)
    if previous is not None and (previous.ndim != 1 or previous.dtype.kind not in "biuf"):
        kept_name = unused_name(f"source_{name}", scan.fields)
        scan.fields[kept_name], previous = scan.fields.pop(name), None
        notes.append(f"field {name!r} does not hold numbers, so it is kept as {kept_name!r}")
    if previous is None:
        name, previous = column.field, np.array(column.missing)
    elif name != "classification":
        notes.append(_replacing_note(name))
    values = np.where(
        labelled, column.values.astype(np.result_type(column.dtype, np.int64)), previous
    )
    narrow = next((t for t in (column.dtype, np.dtype("<i4")) if fits(values, t)), values.dtype)
    scan.fields[name] = values.astype(narrow)
    return notes


def _replacing_note(name: str) -> str:
    return f"the values in field {name!r} are replaced"
