"""Copies a LAS file with new labels. No other value of any point changes."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import laspy
import numpy as np

from pointcarlo.io.atomic import BeforeRename, replacing
from pointcarlo.io.errors import FileError, FormatError, wrap_errors
from pointcarlo.io.fields import AXES, OutputField, WaitFor, common_name, common_names
from pointcarlo.io.formats.las.copc import copc_points, write_copc
from pointcarlo.io.formats.las.copying import PointStream, as_bytes, own_points, write_copy
from pointcarlo.io.formats.las.crs import crs_in_records
from pointcarlo.io.formats.las.dimensions import RESERVED_NAMES, holds
from pointcarlo.io.formats.las.extra_bytes import (
    MAX_NAME_BYTES,
    ExtraField,
    describe_point,
    updated_descriptors,
    with_descriptor,
)
from pointcarlo.io.formats.las.header import WAVEFORM_FORMATS
from pointcarlo.io.formats.las.source import LasSource, open_las, stored_values
from pointcarlo.io.formats.las.unpacked import find
from pointcarlo.io.prj import read_prj, write_prj
from pointcarlo.io.registry import COPC, suffix_of
from pointcarlo.threads import map_ahead


def check(path: Path | None, fields: Sequence[OutputField], destination: Path) -> list[str]:
    """Refuses fields that the file cannot hold, and returns the names of those that it has.

    A `path` of None stands for a new file.
    """
    if path is None:
        for field in fields:
            _existing_dimension(laspy.PointFormat(6), {}, field)
        return []
    suffix = suffix_of(destination)
    with open_las(path) as source:
        _, replaced = _labelled_points(source, fields, suffix)
        if suffix == ".laz" and source.point_format.id in WAVEFORM_FORMATS:
            _rehearse_compression(source)
    return replaced


def relabel(
    path: Path,
    destination: Path,
    fields: Sequence[OutputField],
    before_rename: BeforeRename,
    wait_for: WaitFor,
) -> list[str]:
    suffix = suffix_of(destination)
    with wrap_errors(path, "it is damaged, or is not LAS"), open_las(path) as source:
        for field in fields:
            field.check_count(source.layout.point_count)
        points, _ = _labelled_points(source, fields, suffix, wait_for)
        with (
            wrap_errors(destination, "it cannot be written"),
            replacing(destination, before_rename) as temporary,
        ):
            if suffix == COPC:
                return write_copc(source, temporary, points)
            notes = write_copy(source, temporary, points, compress=suffix == ".laz")
            if (crs := read_prj(path, [])) and crs_in_records(source, []) is None:
                write_prj(destination, crs)
            return notes


def _labelled_points(
    source: LasSource,
    fields: Sequence[OutputField],
    suffix: str,
    wait_for: WaitFor = lambda rows: None,
) -> tuple[PointStream, list[str]]:
    """Returns the labelled points, which are read lazily, and the names of the replaced fields."""
    points = copc_points(source) if suffix == COPC else own_points(source)
    shape, extra, _ = describe_point(points.point_format, points.size, [source.descriptors], [])
    replaced, added = {}, []
    for field in fields:
        if name := _existing_dimension(shape, extra, field):
            replaced[name] = field
        else:
            added.append(field)
    descriptors = updated_descriptors(source.descriptors, [name in replaced for name in extra])
    for field in added:
        descriptors = with_descriptor(descriptors, field.name, field.dtype)

    def finished_blocks() -> Iterator[tuple[np.ndarray, slice]]:
        rows = slice(0, 0)
        for block in points.blocks:
            rows = slice(rows.stop, rows.stop + len(block))
            wait_for(rows.stop)
            yield block, rows

    def labelled(item: tuple[np.ndarray, slice]) -> np.ndarray:
        block, rows = item
        chunk = laspy.PackedPointRecord(block.view(shape.dtype())[:, 0], shape)
        for name, field in replaced.items():
            values = stored_values(chunk, name)
            field.copy_into(values, rows)
            if name not in chunk.array.dtype.names:  # It shares a byte with other fields.
                chunk[name] = values
        parts = [np.full(len(block), field.missing, field.dtype) for field in added]
        for field, values in zip(added, parts, strict=True):
            field.copy_into(values, rows)
        return np.hstack([block, *map(as_bytes, parts)]) if added else block

    # One thread could not keep the helper processes busy.
    threads = decoded.threads if (decoded := find(source.file)) else 0
    blocks = map_ahead(labelled, finished_blocks(), threads)
    size = points.size + sum(field.dtype.itemsize for field in added)
    changed = None if descriptors == source.descriptors else descriptors
    return PointStream(blocks, shape.id, size, changed), list(replaced)


def _rehearse_compression(source: LasSource) -> None:
    """The compressor alters some waveform fields, and only a trial shows if it alters these."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.laz")
        try:
            write_copy(source, trial, own_points(source), compress=True)
        except FormatError:
            raise FormatError(
                "compression would alter its waveform fields; write .las instead"
            ) from None
        except OSError as error:
            raise FileError(trial, str(error.strerror).lower()) from error


def _existing_dimension(
    shape: laspy.PointFormat, extra: dict[str, ExtraField], field: OutputField
) -> str | None:
    """Returns the file's name for a field, or None if it is new. Refuses one that does not fit."""
    names = list(shape.dimension_names)[3:]
    by_name = dict(zip(common_names([*AXES, *names])[3:], names, strict=True))
    name = field.name if field.name in names else by_name.get(common_name(field.name))
    if name is None:
        if len(field.name.encode()) > MAX_NAME_BYTES or field.name in RESERVED_NAMES:
            raise FormatError(
                f"a LAS field cannot be named {field.name!r}; "
                f"choose another name of at most {MAX_NAME_BYTES} bytes"
            )
        return None
    dimension = shape.dimension_by_name(name)
    if (name in extra and extra[name].is_scaled) or dimension.num_elements > 1:
        raise FormatError(
            f"its field {name!r} is scaled or has several values per point; choose another field"
        )
    if field.codes is None and (dimension.dtype is None or dimension.dtype.kind != "f"):
        raise FormatError(f"its field {name!r} holds only whole numbers; choose a new field")
    holds_all = field.codes is None or holds(dimension, field.codes)
    for code in () if field.codes is None else field.codes:
        if not holds_all and not holds(dimension, np.array([code])):
            raise FormatError(
                f"field {name!r} of LAS point format {shape.id} holds {dimension.min} to "
                f"{dimension.max}, not class {code}; put the labels in a new field"
            )
        if name in extra and extra[name].no_data == code:
            raise FormatError(f"in its field {name!r}, {code} means no data; choose another field")
    return name
