"""The kind `houses`: simulated buildings and garden plants on a real crop, in metres.

A survey has millions of points on buildings but few distinct buildings, and a network learns those
by heart. A simulated roof takes the places of the pulses that hit the ground below it, so it has
the scan's own pattern and density, and stands among real vegetation. Hedges and dense crowns teach
that not everything solid is a building.
"""

import math
from typing import NamedTuple

import numpy as np

from pointcarlo._classes import BUILDING, GROUND, VEGETATION
from pointcarlo.scenes.augment.context import Context, Frame, Returns, joined
from pointcarlo.scenes.scene import Scene

_SQUARE_METRES_PER_TRY = 60
_MOST_TRIES = 24
_FEWEST_PULSES = 4
_LEAST_OPEN_SHARE = 0.3
_STEEPEST_PLOT = 5.0
_LOWEST_EAVES = 2.0

# Shed, house and hall: the share of each, and the range of half its width.
_SHARES, _HALF_WIDTHS = (0.25, 0.68, 0.07), ((1.1, 2.2), (2.5, 6.0), (6.0, 14.0))
_TALL_SHARE = 0.12
_PLANT_SHARE = 0.35


class Wing(NamedTuple):
    """A rectangle under one roof, in the frame of its house. A chimney is a very small one."""

    centre: tuple[float, float]
    half_sides: tuple[float, float]
    eaves: float
    pitch: float = 0.0
    shape: str = "gabled"

    def inset(self, along: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances to its ends and to its sides, which are negative outside."""
        first = self.half_sides[0] - np.abs(along - self.centre[0])
        second = self.half_sides[1] - np.abs(across - self.centre[1])
        return (first, second) if self.half_sides[0] >= self.half_sides[1] else (second, first)

    def roof(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        """Above the floor, and -inf outside."""
        to_end, to_side = self.inset(along, across)
        if self.shape == "leaning":
            rise = (across - self.centre[1] + self.half_sides[1]) / 3
        else:
            rise = np.minimum(to_side, to_end) if self.shape == "hipped" else to_side
        return np.where((to_end > 0) & (to_side > 0), self.eaves + self.pitch * rise, -np.inf)


def add(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    """Changes the crop's arrays, and returns the points that can still be seen, and walls."""
    # Where vegetation is classed by its height, a hedge would belong to several classes.
    can_plant = {3, 4, VEGETATION}.intersection(context.codes) == {VEGETATION}
    visible, walls = np.ones(len(crop.points), np.bool_), []
    ground = np.flatnonzero(crop.targets == GROUND)
    if len(ground):
        area = np.ptp(crop.points[:, 0]) * np.ptp(crop.points[:, 1])
        tries = min(int(area / _SQUARE_METRES_PER_TRY) + 1, _MOST_TRIES)
        for centre in crop.points[rng.choice(ground, rng.integers(1, tries + 1))]:
            frame = Frame(centre, rng.uniform(0, 2 * math.pi))
            if can_plant and rng.random() < _PLANT_SHARE:
                _plant(crop, context.returns, visible, frame, rng)
            else:
                walls += _build(crop, context.returns, visible, frame, rng)
    return joined(crop.take(np.flatnonzero(visible)), *walls)


def lower_real_ones(crop: Scene, context: Context, rng: np.random.Generator) -> Scene:
    """On level ground, sinks tall buildings towards the height of a bungalow."""
    z, is_building = crop.points[:, 2], crop.targets == BUILDING
    ground, tops = z[crop.targets == GROUND], z[is_building]
    if min(len(ground), len(tops)) < _FEWEST_PULSES or ground.std() > _LOWEST_EAVES / 2:
        return crop
    room = np.quantile(tops, 0.3) - ground.mean() - 1.5 * _LOWEST_EAVES
    if room <= 0:
        return crop
    z[is_building] -= room * rng.uniform(0.5, 1)
    # What was low already is gone, since half-buried roofs would pass for ground.
    return crop.take(np.flatnonzero(~is_building | (z > ground.mean() + _LOWEST_EAVES)))


def _build(
    crop: Scene, returns: Returns, visible: np.ndarray, frame: Frame, rng: np.random.Generator
) -> list[Scene]:
    wings = _design(rng)
    along, across = frame.into(crop.points)
    reach = np.max([np.abs(wing.centre) + wing.half_sides for wing in wings], axis=0)
    near = np.flatnonzero((np.abs(along) < reach[0]) & (np.abs(across) < reach[1]) & visible)
    along, across = along[near], across[near]
    roof = np.max([wing.roof(along, across) for wing in wings], axis=0)
    covered = roof > 0
    plot, roof, along, across = near[covered], roof[covered], along[covered], across[covered]
    is_pulse = crop.targets[plot] == GROUND
    pulses = plot[is_pulse]
    if (
        len(pulses) < max(_FEWEST_PULSES, _LEAST_OPEN_SHARE * len(plot))
        or (crop.targets[plot] == BUILDING).any()
        or np.ptp(floor := crop.points[pulses, 2]) > _STEEPEST_PLOT
    ):
        return []

    roof += floor.max()
    # Branches may overhang a roof. Else the pulses that they took now reach it.
    overhangs = (crop.points[plot, 2] > roof) & (rng.random() < 0.6) & ~is_pulse
    is_pulse |= ~overhangs & (rng.random(len(plot)) < 0.3)
    visible[plot] = overhangs | is_pulse

    depth = np.max([np.minimum(*wing.inset(along, across)) for wing in wings], axis=0)
    under_eaves = (depth < rng.uniform(0, 0.6)) & (rng.random(len(plot)) < 0.25)
    on_roof = is_pulse & ~(under_eaves & (crop.targets[plot] == GROUND))
    roughness = rng.uniform(0.005, 0.04) * rng.standard_normal(on_roof.sum())
    crop.points[plot[on_roof], 2] = roof[on_roof] + roughness
    crop.targets[plot[on_roof]] = BUILDING
    if not overhangs.any():
        # A pulse that grazes an edge, or goes through glass, has a second return.
        is_split = rng.random(len(plot)) < np.where(depth < 0.25, 0.5, 0.15 * rng.random() ** 3)
        returns.set(crop.values, plot[on_roof], 1, 1 + is_split[on_roof])

    density = on_roof.sum() / sum(4 * math.prod(wing.half_sides) for wing in wings)
    points = frame.out_of(*wall_echoes(wings, floor, density, rng))
    values = crop.values[rng.choice(pulses, len(points))]
    number = 1 + (rng.random(len(points)) < 0.3)
    returns.set(values, np.arange(len(points)), number, number)
    return [Scene(points, values, np.full(len(points), BUILDING, crop.targets.dtype))]


def _plant(
    crop: Scene, returns: Returns, visible: np.ndarray, frame: Frame, rng: np.random.Generator
) -> None:
    along, across = frame.into(crop.points)
    if rng.random() < 0.4:  # a clipped hedge
        half_length, half_width = rng.uniform(1.5, 12), rng.uniform(0.4, 1.4)
        outward = np.maximum(np.abs(along) / half_length, np.abs(across) / half_width)
        height, squareness = rng.uniform(0.8, 2.5 + 1.5 * half_width), rng.uniform(6, 20)
    else:  # an evergreen, from a cone to a flat dome
        radius = rng.uniform(0.8, 2.2) ** 2
        outward = np.sqrt(np.square(along * rng.uniform(0.7, 1.3)) + np.square(across)) / radius
        height, squareness = radius * rng.uniform(1, 3.5), rng.uniform(1.1, 2) ** 2
    plot = np.flatnonzero(outward < 1)
    hit = plot[(crop.targets[plot] == GROUND) & visible[plot]]
    hit = hit[rng.random(len(hit)) < rng.uniform(0.7, 1)]
    top = height * (1 - rng.uniform(0.3, 0.8) * outward[hit] ** squareness)
    waves = rng.normal(0, 2, (2, 4))
    lumps = np.sin(along[hit, None] * waves[0] + across[hit, None] * waves[1] + waves[1]).sum(1)
    inward = rng.exponential(rng.uniform(0.04, 0.35), len(hit))
    top += lumps * rng.uniform(0.01, 0.04) * height**0.7
    crop.points[hit, 2] += np.maximum(top - inward, 0.2)
    crop.targets[hit] = VEGETATION
    returns.set(crop.values, hit, 1, 1 + (rng.random(len(hit)) < rng.uniform(0, 0.6)))


def _design(rng: np.random.Generator) -> list[Wing]:
    """A main wing, annexes at its edges, and chimneys or dormers on it."""
    half_width = rng.uniform(*_HALF_WIDTHS[rng.choice(len(_SHARES), p=_SHARES)])
    half_sides = half_width * rng.uniform(1, 2.2), half_width
    eaves = _LOWEST_EAVES + rng.random() ** 2 * min(1.3 * half_width, 9)
    if half_width > 4 and rng.random() < _TALL_SHARE:
        eaves = rng.uniform(8, 28)
    pitch = rng.uniform(0.2, 1.2) * min(1, 5 / half_width)
    wings = [Wing((0, 0), half_sides, eaves, *_roof_style(pitch, rng))]
    if half_width < _HALF_WIDTHS[1][0]:
        return wings
    for _ in range(rng.integers(3)):
        centre = rng.uniform(-1, 1, 2)
        centre *= np.array(half_sides) / np.abs(centre).max()
        sides = half_width * rng.uniform(0.4, 1.1, 2)
        lower = _LOWEST_EAVES + (eaves - _LOWEST_EAVES) * min(1, rng.uniform(0, 1.4))
        wings.append(Wing(tuple(centre), tuple(sides), lower, *_roof_style(pitch, rng)))
    for _ in range(rng.integers(4)):
        centre = rng.uniform(-0.7, 0.7, 2) * half_sides
        top = float(wings[0].roof(*centre)) + rng.uniform(0.3, 1.4)
        wings.append(Wing(tuple(centre), tuple(rng.uniform(0.25, 1.0, 2)), top))
    return wings


def _roof_style(pitch: float, rng: np.random.Generator) -> tuple[float, str]:
    shape = str(rng.choice(["gabled", "hipped", "leaning", "flat"], p=[0.42, 0.24, 0.14, 0.2]))
    return (0.0 if shape == "flat" else pitch), shape


def wall_echoes(
    wings: list[Wing], floor: np.ndarray, density: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slanting pulses reach the walls that face the aircraft, which stand back from the eaves."""
    slants, overhang = rng.normal(0, 0.15, 2), rng.uniform(0.05, 0.5)
    echoes = []
    for wing in wings:
        for axis, slant in enumerate(slants):
            count = rng.poisson(density * abs(slant) * 2 * wing.half_sides[1 - axis] * wing.eaves)
            places = rng.uniform(-1, 1, (count, 2))
            places[:, axis] = np.sign(slant)
            echoes.append(
                places * np.maximum(np.array(wing.half_sides) - overhang, 0) + wing.centre
            )
    along, across = np.concatenate(echoes).T
    depth = np.max([np.minimum(*wing.inset(along, across)) for wing in wings], axis=0)
    top = np.max([wing.roof(along, across) for wing in wings], axis=0)
    outer = (depth < overhang + 0.01) & (top > 0)
    z = rng.uniform(floor.mean() + 0.3, floor.max() + top[outer])
    return along[outer], across[outer], z
