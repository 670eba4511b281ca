"""The part of a map that a picture shows: a window or a cross-section, in the file's units."""

import math
from dataclasses import dataclass

import numpy as np

_DEFAULT_WIDTH = 0.02  # A section is this share of its length wide.


@dataclass(frozen=True)
class Window:
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def parse(cls, text: str) -> "Window":
        """Takes any two opposite corners."""
        corners = _two_points(text, "--window")
        if not np.ptp(corners, axis=0).all():
            raise ValueError(f"--window {text} has no area")
        return cls(corners.min(axis=0), corners.max(axis=0))

    @property
    def outline(self) -> np.ndarray:
        (west, south), (east, north) = self.lower, self.upper
        return np.array([[west, south], [east, south], [east, north], [west, north]])

    def contains(self, points: np.ndarray) -> np.ndarray:
        return within(points, self.lower, self.upper)


@dataclass(frozen=True)
class Section:
    """A strip along a line. In the picture, `start` is on the left."""

    start: np.ndarray
    direction: np.ndarray
    length: float
    width: float

    @classmethod
    def parse(cls, text: str, width: float | None) -> "Section":
        start, end = _two_points(text, "--section")
        if not (length := math.dist(start, end)):
            raise ValueError(f"--section {text} has no length")
        if width is not None and not 0 < width < math.inf:
            raise ValueError(f"--width must be a positive number, not {width}")
        return cls(start, (end - start) / length, length, width or _DEFAULT_WIDTH * length)

    @property
    def outline(self) -> np.ndarray:
        ends, aside = self.at(np.array([0, self.length])), self._across * self.width / 2
        return np.concatenate([ends - aside, ends + aside])

    @property
    def _across(self) -> np.ndarray:
        return self.direction[::-1] * [-1, 1]

    def at(self, distances: np.ndarray) -> np.ndarray:
        """Returns x and y at these distances from the start."""
        return self.start + np.multiply.outer(distances, self.direction)

    def contains(self, points: np.ndarray) -> np.ndarray:
        offsets = points[:, :2] - self.start
        along, across = offsets @ self.direction, offsets @ self._across
        return (along >= 0) & (along <= self.length) & (np.abs(across) <= self.width / 2)


Region = Window | Section | None


def within(points: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Returns a mask of the points inside a box of two or three dimensions."""
    inside = np.ones(len(points), bool)
    for values, low, high in zip(points.T, lower, upper, strict=False):
        inside &= (values >= low) & (values <= high)
    return inside


def nothing_in(region: Window | Section, what: str, box: np.ndarray) -> str:
    """Says that a region is empty, and where the data is. `box` holds two of its corners."""
    (west, south), (east, north) = box[:, :2].min(axis=0), box[:, :2].max(axis=0)
    return (
        f"--{type(region).__name__.lower()} holds no {what}; x runs from {west:.10g} to "
        f"{east:.10g}, and y from {south:.10g} to {north:.10g}"
    )


def _two_points(text: str, flag: str) -> np.ndarray:
    try:
        points = np.array([float(number) for number in text.split(",")]).reshape(2, 2)
    except ValueError:
        points = np.array(np.nan)
    if not (np.abs(points) < 1e15).all():
        raise ValueError(f"{flag} must be four numbers, X0,Y0,X1,Y1, not {text!r}")
    return points
