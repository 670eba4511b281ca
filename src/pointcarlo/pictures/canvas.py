"""Draws points that are in a file's units, and labels the image's edges with their coordinates."""

import math
from dataclasses import dataclass

import numpy as np

from pointcarlo.io.fields import AXES
from pointcarlo.pictures.colours import Colouring
from pointcarlo.pictures.depth_buffer import Camera, DepthBuffer
from pointcarlo.pictures.page import Panel, Ruler
from pointcarlo.pictures.regions import Region, Section

# The heights in a section are stretched by the largest of these factors that keeps it this flat.
_STRETCHES, _TALLEST_STRETCHED = (10, 5, 2), 0.25
_UNIT_NAMES = {1: "m", 0.01: "cm", 0.001: "mm", 0.3048: "ft", 0.3048006: "US ft"}


@dataclass(frozen=True)
class Projection:
    """How a file's coordinates become directions in the picture.

    Attributes:
        metres: The metres per unit of x, y and z, or None if the units are not known.
    """

    camera: Camera
    metres: np.ndarray | None
    region: Region = None

    @property
    def factors(self) -> np.ndarray:
        return np.ones(3) if self.metres is None else self.metres

    @property
    def unit(self) -> str:
        return "units" if self.metres is None else "m"

    def seen(self, points: np.ndarray) -> np.ndarray:
        """Returns [3, N]: how far right, down and towards the viewer each point lies."""
        return self.matrix() @ points.T

    def matrix(self) -> np.ndarray:
        camera = self.camera
        if isinstance(self.region, Section):
            camera = Camera(90, math.degrees(math.atan2(*self.region.direction[::-1])))
        return camera.axes() * self.factors

    def axis_label(self, axis: int, name: str = "") -> str:
        unit = self._file_unit(axis)
        return (name or AXES[axis]) + f" ({unit})" * bool(unit)

    def length_text(self, length: float) -> str:
        """Writes a horizontal length that is in the file's unit."""
        return f"{length:.4g} {self._file_unit(0) or 'units'}"

    def _file_unit(self, axis: int) -> str:
        return "" if self.metres is None else _UNIT_NAMES.get(round(abs(self.metres[axis]), 7), "")


class Canvas:
    """An image that is just large enough for a region, or for points within `seen_box` [2, 3]."""

    def __init__(self, projection: Projection, seen_box: np.ndarray, size: int) -> None:
        self._projection, region = projection, projection.region
        self._stretch = np.ones(3)
        if region is not None:
            middle = np.linalg.solve(projection.matrix(), seen_box.mean(axis=0))
            outline = projection.seen(np.c_[region.outline, np.full(4, middle[2])]).T
            both = np.concatenate([seen_box, outline])
            seen_box = np.stack([both.min(axis=0), both.max(axis=0)])
        if is_section := isinstance(region, Section):
            length, height, _ = np.ptp(seen_box, axis=0)
            fitting = (s for s in _STRETCHES if s * height <= _TALLEST_STRETCHED * length)
            self._stretch[1] = next(fitting, 1)
        self._buffer = DepthBuffer(seen_box * self._stretch, size, as_dots=is_section)

    def add(self, points: np.ndarray, colours: np.ndarray) -> None:
        seen = self._projection.seen(points)
        seen[1] *= self._stretch[1]
        self._buffer.add(seen, colours)

    def panel(self, colouring: Colouring) -> Panel:
        (left, top), (right, bottom) = self._buffer.edges / self._stretch[:2]
        horizontal, vertical = self._ruler(0, left, right), self._ruler(1, bottom, top)
        if isinstance(section := self._projection.region, Section):
            horizontal = self._section_ruler(section, left, right)
            if vertical and (stretch := self._stretch[1]) > 1:
                vertical = vertical._replace(label=f"{vertical.label}, stretched {stretch:g} times")
        scale = self._buffer.pixel_length, self._projection.unit
        return Panel(self._buffer.image(), colouring, *scale, horizontal, vertical)

    def _ruler(self, side: int, first: float, last: float) -> Ruler | None:
        """An edge has coordinates only if it runs along x, y or z."""
        direction = self._projection.matrix()[side]
        axes = np.flatnonzero(np.abs(direction) > 1e-12)
        if len(axes) > 1:
            return None
        factor = direction[axes[0]]
        return Ruler(self._projection.axis_label(int(axes[0])), first / factor, last / factor)

    def _section_ruler(self, section: Section, left: float, right: float) -> Ruler:
        projection = self._projection
        start = projection.seen(np.r_[section.start, 0])[0]
        decimals = max(0, 3 - math.ceil(math.log10(section.length)))

        def place(distance: float) -> list[str]:
            return [f"{value:.{decimals}f}" for value in section.at(np.array(distance))]

        label = f"{projection.axis_label(0, 'distance')}, x and y"
        first, last = (np.array([left, right]) - start) / projection.factors[0]
        return Ruler(label, first, last, place)


def draw(
    points: np.ndarray, values: np.ndarray, colouring: Colouring, projection: Projection, size: int
) -> Panel:
    """Draws finite points that are all in memory."""
    seen = projection.seen(points)
    canvas = Canvas(projection, np.stack([seen.min(axis=1), seen.max(axis=1)]), size)
    canvas.add(points, colouring.paint(values))
    return canvas.panel(colouring)
