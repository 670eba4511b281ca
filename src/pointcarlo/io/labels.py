"""Writes a copy of a file with a label and other predictions for each point."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pointcarlo.io.atomic import BeforeRename, check_writable
from pointcarlo.io.errors import FileError, PathName, wrap_errors
from pointcarlo.io.fields import (
    COLOURS,
    OutputField,
    WaitFor,
    as_numbers,
    common_name,
    fits,
    is_axis,
    unused_name,
)
from pointcarlo.io.registry import (
    LAS,
    check_start,
    format_of,
    output_format_of,
    read,
    read_with_options,
    write_with_notes,
)
from pointcarlo.io.scan import Scan

_FLOAT = np.dtype("<f4")


def check_label_output(
    source: PathName,
    destination: PathName,
    *,
    field: str | None,
    codes: Iterable[int] = (),
    extra: Sequence[str] = (),
) -> list[str]:
    """Raises now what `write_labels` would raise after the work, and returns notes for the user."""
    source, destination = Path(source), Path(destination)
    new = [] if field is None else [_label_field(field, np.empty(0, int), None, codes)]
    new += [OutputField(name, np.empty(0), _FLOAT) for name in extra]
    _check_destination(source, destination, new)
    is_alike = source.is_file() and source.suffix.lower() == destination.suffix.lower()
    # A copy is about as large as its source. Half of that leaves room for shorter numbers in text.
    check_writable(destination, source.stat().st_size // 2 if is_alike else 0)
    if format_of(destination) is not LAS:
        return []
    from pointcarlo.io.formats.las import relabel
    from pointcarlo.io.formats.las.writer import check_finite

    with wrap_errors(source, "it is damaged, or is not LAS"):
        if format_of(source) is LAS:
            check_start(source, LAS)
            existing = relabel.check(source, new, destination)
            return [_replacing_note(name) for name in existing if name != "classification"]
        relabel.check(None, new, destination)
    try:
        points = read(source).points
    except FileError:  # The caller's own read may succeed, since it has the names of the columns.
        return []
    with wrap_errors(destination, "it cannot be written"):
        check_finite(points)
    return []


def write_labels(
    source: PathName,
    destination: PathName,
    labels: np.ndarray | None,
    *,
    field: str | None = "classification",
    labelled: np.ndarray | None = None,
    codes: Iterable[int] | None = None,
    extra: Mapping[str, np.ndarray] = {},
    values: str | None = None,
    columns: str | Sequence[str] | None = None,
    before_rename: BeforeRename = None,
    wait_for: WaitFor = lambda rows: None,
) -> list[str]:
    """Copies `source` with `labels` [N] in `field`, and returns notes for the user.

    Args:
        labelled: A mask of the rows to write. The others keep their value. In a new field they
            get 0, or -1 if 0 is a label.
        codes: The labels that could occur, so that a new field has the same type in all files.
        extra: Fields [N] of floats by name, which are written for every row.
        values: The one among them that is written only for the `labelled` rows, if any.
        wait_for: Is called before rows are used, because the arrays may still be filling.
    """
    source, destination = Path(source), Path(destination)
    streams = format_of(source) is LAS and format_of(destination) is LAS
    codes = None if codes is None else list(codes)
    # If the codes are unknown or include 0, a new field's type depends on all of the rows.
    if not streams or codes is None or 0 in codes:
        wait_for(sys.maxsize)
    new = [] if labels is None or field is None else [_label_field(field, labels, labelled, codes)]
    for name, array in extra.items():
        dtype = np.dtype("<f8") if name == values and array.dtype == np.float64 else _FLOAT
        rows = labelled if name == values else None
        new.append(OutputField(name, np.asarray(array), dtype, None, rows, np.nan))
    _check_destination(source, destination, new)
    if streams:
        from pointcarlo.io.formats.las import relabel

        return relabel.relabel(source, destination, new, before_rename, wait_for)

    keep_names = format_of(source).name == format_of(destination).name
    options = {"keep_cells": True} if keep_names and format_of(source).name == "text" else {}
    scan = read_with_options(source, columns, **options)
    with wrap_errors(source, "it cannot be labelled"):
        for output in new:
            output.check_count(len(scan))
    notes = [note for output in new for note in _put(scan, output)]
    return notes + write_with_notes(destination, scan, before_rename, keep_names)


def _label_field(
    name: str, labels: np.ndarray, labelled: np.ndarray | None, codes: Iterable[int] | None
) -> OutputField:
    labels = np.asarray(labels)
    rows = np.ones(labels.shape, bool) if labelled is None else np.asarray(labelled, bool)
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or rows.shape != labels.shape:
        raise ValueError("labels and labelled must each hold one integer per point")
    numbers = np.array(list(np.unique(labels[rows]) if codes is None else codes), np.int64)
    missing = -1 if 0 in numbers and not rows.all() else 0
    dtype = np.dtype(next(t for t in ("<u1", "<i4", "<i8") if fits(np.r_[numbers, missing], t)))
    return OutputField(name, labels, dtype, numbers, rows, missing)


def _check_destination(source: Path, destination: Path, new: Sequence[OutputField]) -> None:
    output_format_of(destination)
    if destination.is_dir():
        raise FileError(destination, "it is a folder; give a file name")
    if destination.exists() and source.exists() and destination.samefile(source):
        raise FileError(destination, "it is the input, which is never overwritten")
    taken = set()
    for name, *_ in new:
        if not name.strip() or is_axis(name) or name in COLOURS:
            raise FileError(destination, f"results cannot go in a field named {name!r}")
        if common_name(name) in taken:
            raise FileError(destination, f"two results cannot share a field, {name!r}")
        taken.add(common_name(name))


def _put(scan: Scan, output: OutputField) -> list[str]:
    """Stores a result among the scan's fields, and returns notes."""
    name = output.name if output.name in scan.fields else common_name(output.name)
    notes = []
    previous = scan.fields.get(name)
    previous = None if previous is None else as_numbers(previous)
    (scan._numerals or {}).pop(name, None)
    if previous is not None and (previous.ndim != 1 or previous.dtype.kind not in "biuf"):
        kept_name = unused_name(f"source_{name}", scan.fields)
        scan.fields[kept_name], previous = scan.fields.pop(name), None
        notes.append(f"field {name!r} does not hold numbers, so it is kept as {kept_name!r}")
    if previous is None:
        name, previous = output.name, np.array(output.missing)
    elif name != "classification":
        notes.append(_replacing_note(name))
    if output.codes is None:
        floats = np.where(True if output.rows is None else output.rows, output.values, previous)
        scan.fields[name] = floats.astype(output.dtype)
        return notes
    wide = output.values.astype(np.int64)
    values = np.where(True if output.rows is None else output.rows, wide, previous)
    narrow = next((t for t in (output.dtype, np.dtype("<i4")) if fits(values, t)), values.dtype)
    scan.fields[name] = values.astype(narrow)
    return notes


def _replacing_note(name: str) -> str:
    return f"the values in field {name!r} are replaced"
