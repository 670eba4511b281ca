"""Draws point files: one pass measures the points and their values, and another draws them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pointcarlo.classes import LABEL_FIELDS
from pointcarlo.io import Scan
from pointcarlo.io.fields import AXES, has_colour
from pointcarlo.io.units import unit_lengths
from pointcarlo.pictures import colours
from pointcarlo.pictures.canvas import Canvas, Projection
from pointcarlo.pictures.depth_buffer import Camera
from pointcarlo.pictures.page import write_picture
from pointcarlo.pictures.regions import Region, Section, nothing_in, within
from pointcarlo.pictures.selection import Classes, Part, Selection, about, field_of, fields_for
from pointcarlo.pictures.statistics import Sample, ValueSummary

_FEWEST_TO_JUDGE = 20
# In a window or a section, no point within this many metres of the rest counts as a stray.
_TALLEST_THING = 150
# The default colour is the first that varies among this many points.
_POINTS_TO_CHOOSE_BY = 4_000_000


@dataclass(frozen=True, kw_only=True)
class ViewOptions:
    """The options of `pointcarlo view`."""

    color: str | None
    classes: Classes
    region: Region
    camera: Camera
    size: int
    keep_outliers: bool
    units: str | None
    columns: str | None


class _Measures:
    """What one pass over the points finds. A box is its lowest and its highest corner."""

    def __init__(self, parts: Iterator[Part], projection: Projection, are_classes: bool) -> None:
        self.count = self.unplaced = 0
        self.points, self.values = Sample(), ValueSummary(are_classes=are_classes)
        corners, seen_corners = [], []
        for part in parts:
            self.count, self.unplaced = self.count + part.selected, self.unplaced + part.unplaced
            if not len(part.points):
                continue
            self.points.add(part.points)
            if part.values is not None and part.values.ndim == 1:
                self.values.add(part.values)
            seen = projection.seen(part.points)
            corners += [part.points.min(axis=0), part.points.max(axis=0)]
            seen_corners += [seen.min(axis=1), seen.max(axis=1)]
        self.box, self.seen_box = (
            np.array([np.min(each, axis=0), np.max(each, axis=0)] if each else [])
            for each in (corners, seen_corners)
        )


def view_points(files: Mapping[Path, Path | None], out: Path, options: ViewOptions) -> list[str]:
    """Writes one picture of all the files, and returns notes. Each file may map to a reference."""
    first, reference = next(iter(files.items()))
    name = first.name if len(files) == 1 else f"{len(files):,} files"
    surface_samples = 2 * min(options.size, 1400) ** 2
    selection = Selection(files, options.region, options.classes, options.columns, surface_samples)
    with about(first):
        head = selection.head(first)
        metres = unit_lengths(Scan(head.points, crs=selection.crs), options.units)
        color = options.color or ("class" if reference else _default_color(selection))
        fields = fields_for(head, color)
    projection = Projection(options.camera, metres, options.region)
    are_classes = reference is not None or any(field in LABEL_FIELDS for field in fields)

    measures = whole = _Measures(selection.parts(color), projection, are_classes)
    if not whole.points.count:
        raise ValueError(_why_empty(selection, first if len(files) == 1 else name))
    keeps_all = options.keep_outliers or selection.has_mesh
    limits = None if keeps_all else _stray_limits(whole, projection)

    def parts() -> Iterator[Part]:
        for part in selection.parts(color):
            yield part if limits is None else part.where(within(part.points, *limits))

    if limits is not None:
        measures = _Measures(parts(), projection, are_classes)
    with about(first):
        # This refuses degrees that the points confirm, whatever --units says.
        unit_lengths(Scan(measures.points.rows, crs=selection.crs), options.units)
        colouring = _colouring(selection, color, measures, projection)
    canvas = Canvas(projection, measures.seen_box, options.size)
    for part in parts():
        values = part.points if part.values is None else part.values
        canvas.add(part.points, colouring.paint(values))

    left_out = {
        "without a position": whole.unplaced,
        "far from the rest": whole.points.count - measures.points.count,
    }
    notes = [f"{count:,} {why} left out" for why, count in left_out.items() if count]
    caption = "; ".join([_what_is_shown(whole.count + whole.unplaced, options, projection), *notes])
    panel = canvas.panel(replace(colouring, title=f"{name}: {colouring.title}"))
    write_picture(out, [panel], caption)
    return selection.notes + [f"{name}: {caption}"] * bool(notes)


def _default_color(selection: Selection) -> str:
    """Returns the first of the classes and rgb that all files have and that varies, or height."""
    shared = {*LABEL_FIELDS, "rgb"}
    for head in map(selection.head, selection.files_in_region):
        shared &= {name for name, values in head.fields.items() if values.ndim == 1} | (
            {"rgb"} if has_colour(head.fields) else set()
        )
    for color in filter(shared.__contains__, [*LABEL_FIELDS, "rgb"]):
        first, count = None, 0
        for part in selection.parts(color):
            if part.values is not None and len(part.values):
                first = part.values[0] if first is None else first
                if (part.values != first).any():
                    return color
            if (count := count + len(part.points)) > _POINTS_TO_CHOOSE_BY:
                break
    return "height"


def _stray_limits(measures: _Measures, projection: Projection) -> np.ndarray | None:
    """Returns a box that leaves out the strays, or None if there are none."""
    sample = measures.points.rows
    lower = np.percentile(sample, 5, axis=0, method="higher")
    upper = np.percentile(sample, 95, axis=0, method="lower")
    if len(sample) < _FEWEST_TO_JUDGE or not (margin := np.linalg.norm(upper - lower)):
        return None
    margins = np.full(3, margin)
    if projection.region is not None:
        margins[:] = np.inf, np.inf, max(margin, _TALLEST_THING / abs(projection.factors[2]))
    limits = np.stack([lower - margins, upper + margins])
    return None if within(measures.box, *limits).all() else limits


def _colouring(
    selection: Selection, color: str, measures: _Measures, projection: Projection
) -> colours.Colouring:
    file, classes = selection.files_in_region[0], selection.classes

    def styles(field: str) -> colours.Styles:
        return colours.standard_styles(classes.relabelling) if field == LABEL_FIELDS[0] else {}

    if reference := selection.files[file]:
        field = field_of(selection.head(reference), classes.label_field or "class")
        title = f"errors against {'the references' if len(selection.files) > 1 else reference.name}"
        return colours.by_error(title, measures.values, styles(field))
    fields = fields_for(selection.head(file), color)
    if fields[1:]:
        return colours.Colouring("colour", lambda levels: levels)
    if fields and measures.values.codes is not None:
        return colours.by_class(fields[0], measures.values, styles(fields[0]))
    if fields:
        return colours.by_value(fields[0], measures.values)
    axis = projection.camera.up_axis if color == "height" else AXES.index(color)
    factor = projection.factors[axis]
    title = color if projection.metres is None else f"{color} in metres"
    sample = np.concatenate([measures.points.rows, measures.box])[:, axis]
    ramp = colours.by_value(title, ValueSummary(sample * factor))
    return replace(ramp, paint=lambda points: ramp.paint(points[:, axis] * factor))


def _what_is_shown(count: int, options: ViewOptions, projection: Projection) -> str:
    text = f"{count:,} point{'s' * (count != 1)}"
    if shown := options.classes.shown:
        listed = ", ".join(map(str, sorted(shown))) if len(shown) <= 12 else "that were chosen"
        text += f" of class{'es' * (len(shown) > 1)} {listed}"
    if isinstance(section := options.region, Section):
        return f"{text} in a section {projection.length_text(section.width)} wide"
    return text + " in the window" * (options.region is not None)


def _why_empty(selection: Selection, name: object) -> str:
    what = "point of these --classes" if selection.classes.shown else "point"
    boxes = np.concatenate([selection.corners(file)[0] for file in selection.files])
    if not len(boxes) or not (selection.region or selection.classes.shown):
        return f"{name}: it has no point with finite coordinates"
    if selection.region:
        return f"{name}: {nothing_in(selection.region, what, boxes)}"
    return f"{name}: it has no {what}"
