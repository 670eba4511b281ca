"""Simulated houses on a real aerial crop. Lengths are in metres.

A survey has millions of points on buildings but few distinct buildings, and a network learns those
by heart. A simulated roof takes the places of the pulses that hit the ground below it, so it has
the scan's own pattern and density, and stands among real vegetation.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointcarlo.data._scenes import Scene

_SQUARE_METRES_PER_TRY = 250
_MOST_TRIES = 12
_FEWEST_PULSES = 12
_LEAST_OPEN_SHARE = 0.5
_STEEPEST_PLOT = 2.5


class Houses(NamedTuple):
    """The targets of two classes, and the columns of the values that count a pulse's returns."""

    ground: int
    building: int
    return_columns: Sequence[int]

    def add_to(self, crop: Scene, rng: np.random.Generator) -> Scene:
        """Changes the crop's arrays, and returns the points that the houses do not hide."""
        visible = np.ones(len(crop.points), np.bool_)
        ground = np.flatnonzero(crop.targets == self.ground)
        if len(ground):
            area = np.ptp(crop.points[:, 0]) * np.ptp(crop.points[:, 1])
            tries = min(int(area / _SQUARE_METRES_PER_TRY) + 1, _MOST_TRIES)
            for centre in crop.points[rng.choice(ground, rng.integers(1, tries + 1))]:
                self._build(crop, visible, centre, rng)
        return crop.take(np.flatnonzero(visible))

    def _build(
        self, crop: Scene, visible: np.ndarray, centre: np.ndarray, rng: np.random.Generator
    ) -> None:
        half_width = rng.uniform(1.5, 6)
        half_length, heading = half_width * rng.uniform(1, 2.2), rng.uniform(0, math.pi)
        east, north = crop.points[:, 0] - centre[0], crop.points[:, 1] - centre[1]
        along = east * math.cos(heading) + north * math.sin(heading)
        across = north * math.cos(heading) - east * math.sin(heading)
        to_end, to_side = half_length - np.abs(along), half_width - np.abs(across)
        plot = np.flatnonzero((to_end > 0) & (to_side > 0) & visible)
        pulses = plot[crop.targets[plot] == self.ground]
        if (
            len(pulses) < max(_FEWEST_PULSES, _LEAST_OPEN_SHARE * len(plot))
            or (crop.targets[plot] == self.building).any()
            or np.ptp(floor := crop.points[pulses, 2]) > _STEEPEST_PLOT
        ):
            return

        eaves = floor.max() + 2 + rng.uniform(0, 1) ** 2 * 1.2 * half_width
        pitch = rng.uniform(0.2, 1.0)
        gabled, hipped = pitch * to_side, pitch * np.minimum(to_side, to_end)
        leaning = pitch / 4 * (across + half_width)
        shapes = (gabled, gabled, hipped, leaning, np.zeros_like(gabled))
        roof = eaves + shapes[rng.integers(len(shapes))]
        visible[plot] = crop.points[plot, 2] > roof[plot]  # branches may overhang it
        visible[pulses] = True

        # Slanting pulses reach the wall under one of the eaves.
        on_wall = (across[pulses] > 0) & (np.abs(to_side[pulses] - 0.5) < 0.15)
        on_wall &= rng.random(len(pulses)) < rng.uniform(-0.3, 1)
        heights = roof[pulses] + rng.normal(0, rng.uniform(0.005, 0.03), len(pulses))
        crop.points[pulses, 2] = np.where(on_wall, rng.uniform(floor, eaves), heights)
        crop.targets[pulses] = self.building
        if visible[plot].sum() == len(pulses):  # with nothing above it, a roof gives one return
            for column in self.return_columns:
                crop.values[pulses, column] = 1
