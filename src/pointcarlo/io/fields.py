"""Gives each common field one name, and colour one scale, whatever the file uses."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pointcarlo.io.errors import FormatError
from pointcarlo.io.scan import Scan

AXES = ("x", "y", "z")
COLOURS = ("red", "green", "blue")
NORMALS = ("nx", "ny", "nz")
SKIPPED = "_"

# Spellings are compared in lower case, without punctuation, a unit or a "scalar" prefix.
_SPELLINGS = {
    "x": "easting east posx positionx coordx xcoord pointx points0 cartesianx",
    "y": "northing north posy positiony coordy ycoord pointy points1 cartesiany",
    "z": "elevation elev height altitude posz positionz coordz zcoord pointz points2 cartesianz",
    "nx": "normalx xnormal normals0 nornormalx",
    "ny": "normaly ynormal normals1 nornormaly",
    "nz": "normalz znormal normals2 nornormalz",
    "red": "r rf diffusered colorred",
    "green": "g gf diffusegreen colorgreen",
    "blue": "b bf diffuseblue colorblue",
    "alpha": "",
    "intensity": "remission",
    "classification": "class",
    "label": "labels",
    "return_number": "",
    "number_of_returns": "numreturns returncount",
    "gps_time": "",
    "point_source_id": "",
    "user_data": "",
    "scan_angle_rank": "",
    "scan_direction_flag": "",
    "edge_of_flight_line": "",
    "withheld": "withheldflag",
}
_COMMON = {
    spelling: name
    for name, others in _SPELLINGS.items()
    for spelling in (name.replace("_", ""), *others.split())
}
_CODES = ("classification", "label", "return_number", "number_of_returns")


# This callback returns once the given number of leading rows have their values, or raises.
WaitFor = Callable[[int], None]


class OutputField(NamedTuple):
    """A field that a labelled copy receives, and its type where the file lacks it."""

    name: str
    values: np.ndarray
    dtype: np.dtype
    codes: np.ndarray | None = None
    """These are the class codes that may occur. It is None for floats."""
    rows: np.ndarray | None = None
    """This masks the rows to write, or is None for all. In a new field, the rest get `missing`."""
    missing: float = 0

    def check_count(self, points: int) -> None:
        if self.values.shape != (points,):
            raise FormatError(f"it has {points:,} points for {self.values.size:,} labels")

    def copy_into(self, target: np.ndarray, chunk: slice) -> None:
        rows = True if self.rows is None else self.rows[chunk]
        np.copyto(target, self.values[chunk], "unsafe", rows)


@lru_cache(1024)
def common_name(name: str) -> str:
    """Returns `intensity` for `scalar_Intensity` and so on. Any other name stays as it is."""
    return _COMMON.get(_bare(name), name)


def has_common_meaning(name: str) -> bool:
    return _bare(name) in _COMMON


def is_axis(name: str) -> bool:
    """Returns whether the name can only mean a coordinate, unlike `height` in a file with a z."""
    return _bare(name) in AXES


def common_names(names: Iterable[str]) -> list[str]:
    """Returns the common names of a file's fields. Of two synonyms, only the plainer is renamed."""
    names = list(names)
    for name, count in Counter(names).items():
        if count > 1:
            raise FormatError(f"two fields are both named {name!r}")
    for axis in AXES:
        rivals = [name for name in names if common_name(name) == axis]
        if len(rivals) > 1 and not any(_bare(name) == axis for name in rivals):
            raise FormatError(f"both {rivals[0]!r} and {rivals[1]!r} could be {axis}; rename one")
    renamed = list(names)
    coloured = set(COLOURS) <= {common_name(name) for name in names}
    for name in sorted(names, key=lambda name: _bare(name) != common_name(name)):
        common = common_name(name)
        # Alone, "r" is more likely a range than a colour.
        if common not in renamed and (coloured or common not in COLOURS):
            renamed[names.index(name)] = common
    return renamed


def scan_from_columns(columns: Mapping[str, np.ndarray]) -> Scan:
    """Builds a scan from named arrays, three of which are the coordinates."""
    named = dict(zip(common_names(columns), columns.values(), strict=True))
    check_axes(list(named))
    points = np.empty((len(named["x"]), 3))
    for index, axis in enumerate(AXES):
        if named[axis].dtype.kind not in "iuf" or named[axis].shape != (len(points),):
            raise FormatError(f"its {axis} coordinate is not one number per point")
        points[:, index] = named.pop(axis)
    scan = Scan(points, common_fields(named))
    scan._spellings = dict(zip(common_names(columns), columns, strict=True))
    return scan


def spelled(scan: Scan, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Names columns as the scan's file did, unless a new column makes those names ambiguous."""
    names = [(scan._spellings or {}).get(name, name) for name in columns]
    with suppress(FormatError):
        if scan._spellings and common_names(names) == common_names(columns):
            return dict(zip(names, columns.values(), strict=True))
    return dict(columns)


def column_names(
    width: int, columns: list[str] | None, notes: list[str], usual: Sequence[str] = AXES
) -> list[str]:
    """Names the columns of a table without a header: as the user says, or `usual` and numbered."""
    if columns is not None:
        if len(columns) != width:
            raise FormatError(f"it has {width} columns, but --columns names {len(columns)}")
        return columns
    if width > len(usual):
        notes.append(
            f"its {width} columns have no names, so x, y and z are assumed to come first; use "
            "--columns to name them"
        )
    return [*usual, *(f"column_{index + 1}" for index in range(len(usual), width))][:width]


def check_axes(names: list[str]) -> None:
    if missing := [axis for axis in AXES if axis not in names]:
        found = ", ".join(names[:20])[:300] or "none"
        raise FormatError(f"it has no {' or '.join(missing)} coordinate; its fields are: {found}")


def common_fields(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns contiguous fields with common names, codes as integers and colour from 0 to 1."""
    result = {}
    for name, common in zip(fields, common_names([*AXES, *fields])[3:], strict=True):
        values = fields[name]
        native = values.dtype.newbyteorder("=") if values.dtype.kind in "iuf" else values.dtype
        result[common] = np.require(values, native, ["C", "W"])
    for name in _CODES:
        if name in result and result[name].dtype.kind == "f" and fits(result[name], np.int32):
            result[name] = result[name].astype(np.int32)
    _unpack_colour(result)
    _scale_colour(result)
    return result


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Converts text that holds only digits, such as 007, to integers. Other values stay."""
    if values.dtype.kind in "TU" and np.strings.isdecimal(values).all():
        with suppress(OverflowError):
            numbers = values.astype(np.int64)
            return numbers.astype(np.int32) if fits(numbers, np.int32) else numbers
    return values


def fits(values: np.ndarray, dtype: np.typing.DTypeLike) -> bool:
    """Returns whether every value survives conversion to `dtype`."""
    if values.dtype.kind not in "biuf":
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
        returned = converted.astype(values.dtype)
    keeps_nan = converted.dtype.kind == "f"
    return all(np.array_equal(other, values, keeps_nan) for other in (converted, returned))


def has_colour(fields: Mapping[str, np.ndarray]) -> bool:
    return all(
        name in fields and fields[name].ndim == 1 and fields[name].dtype.kind in "iuf"
        for name in COLOURS
    )


def colour_levels(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns colour as the 8- or 16-bit integers that other programs expect, if that is exact."""
    if not has_colour(fields):
        return {}
    for dtype, full in ((np.uint8, 255), (np.uint16, 65535)):
        levels = {name: np.rint(fields[name] * np.float64(full)) for name in COLOURS}
        if all(
            fits(values, dtype) and np.array_equal(_fraction(values, full), fields[name])
            for name, values in levels.items()
        ):
            stored = {name: values.astype(dtype) for name, values in levels.items()}
            # Very dark 16-bit colour would be read back as 8-bit.
            return stored if _full_scale(list(stored.values())) == full else {}
    return {}


@lru_cache(maxsize=1024)  # The files of a survey have the same names.
def _bare(name: str) -> str:
    name = re.sub(r"[(\[](m|mm|cm|ft|ftus|feet|metres|meters)[)\]]\s*$", "", name.lower())
    return re.sub(r"[\W_]", "", name).removeprefix("scalar")


def _unpack_colour(fields: dict[str, np.ndarray]) -> None:
    name = next((name for name in fields if name.lower() in ("rgb", "rgba")), None)
    if name is None or fields[name].ndim != 1 or any(colour in fields for colour in COLOURS):
        return
    packed = fields[name]
    if packed.dtype == np.int32:
        packed = packed.view(np.uint32)
    elif fits(packed, np.uint32):
        packed = packed.astype(np.uint32)
    elif packed.dtype.kind == "f":  # PCL keeps the bytes in the bits of a float32.
        packed = packed.astype(np.float32).view(np.uint32)
    else:
        return
    del fields[name]
    for colour, shift in zip(COLOURS, (16, 8, 0), strict=True):
        fields[colour] = (packed >> shift).astype(np.uint8)
    if name.lower() == "rgba":
        fields.setdefault("alpha", (packed >> 24).astype(np.uint8))


def _scale_colour(fields: dict[str, np.ndarray]) -> None:
    if not has_colour(fields):
        return
    full = _full_scale([fields[name] for name in COLOURS])
    for name in COLOURS:
        if full is None:
            fields[unused_name(f"{name}_unscaled", fields)] = fields.pop(name)
        else:
            fields[name] = _fraction(fields[name], full)


def _full_scale(channels: list[np.ndarray]) -> int | None:
    # The type does not give the scale: many LAS files keep 8-bit colour in their 16-bit fields.
    if any((channel < 0).any() for channel in channels):
        return None
    scales = (1, 255, 65535) if any(c.dtype.kind == "f" for c in channels) else (255, 65535)
    return next((full for full in scales if not any((c > full).any() for c in channels)), None)


def _fraction(levels: np.ndarray, full: int) -> np.ndarray:
    return levels.astype(np.float32) / np.float32(full)


def unused_name(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def numeric_fields(
    fields: Mapping[str, np.ndarray], format_name: str, notes: list[str]
) -> dict[str, np.ndarray]:
    """Returns the fields that a format without text can hold, and notes what it cannot."""
    numeric = {}
    for name, values in fields.items():
        if (numbers := as_numbers(values)).dtype.kind in "biuf":
            numeric[name] = numbers
        if values.dtype.kind not in "biuf":
            fate = "written as numbers" if name in numeric else "left out"
            notes.append(f"{format_name} cannot hold the text in field {name!r}, so it is {fate}")
    return numeric


def flat_columns(fields: Mapping[str, np.ndarray], notes: list[str]) -> dict[str, np.ndarray]:
    """Splits each field that has several values per point into one field for each value."""
    columns = {}
    for name, values in fields.items():
        if values.ndim == 1:
            columns[name] = values
            continue
        table = values.reshape(len(values), int(np.prod(values.shape[1:])))
        notes.append(f"field {name!r} is written as {table.shape[1]} fields, from {name}_0 on")
        for index, column in enumerate(table.T):
            columns[unused_name(f"{name}_{index}", [*fields, *columns])] = column
    return columns
