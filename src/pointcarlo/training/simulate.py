"""Simulated airborne scans of a hilly village, with known classes."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyproj import CRS

from pointcarlo.classes import BUILDING, GROUND, HIGH_NOISE, LOW_NOISE, VEGETATION
from pointcarlo.io import Scan, write

_PLOT = 20.0
_SURVEY_SIDE, _STRAY_ECHOES = 160.0, 40
# The survey is placed in UTM zone 32N, with its south-west corner here.
_SURVEY_EPSG, _SURVEY_CORNER = 25832, (500_000, 5_400_000, 0)


class _Pulses(NamedTuple):
    """Where each pulse goes down, and the last thing that it hits."""

    plan: np.ndarray
    z: np.ndarray
    codes: np.ndarray


def simulate_scan(seed: int, side: float = 120.0) -> Scan:
    """Houses, trees and bushes on a square of `side` metres, at about 1 to 12 pulses per m²."""
    rng = np.random.default_rng(seed)
    plan = _uneven_pulses(side, rng)
    waves, phases = rng.normal(0, 0.04, (2, 4)), rng.uniform(0, 2 * np.pi, 4)

    def terrain(where: np.ndarray) -> np.ndarray:
        return 100 + 1.2 * np.sin(where @ waves + phases).sum(axis=-1)

    pulses = _Pulses(plan, terrain(plan), np.full(len(plan), GROUND, np.uint8))
    canopy = np.full(len(plan), -np.inf)
    plots = np.mgrid[_PLOT / 2 : side : _PLOT, _PLOT / 2 : side : _PLOT].reshape(2, -1).T
    for number, plot in enumerate(rng.permutation(plots)):
        has_house = number % 2 == 0
        if has_house:
            _build_house(pulses, plot, float(terrain(plot)), rng)
        for stem in plot + rng.uniform(-10, 10, (rng.integers(1, 3 if has_house else 6), 2)):
            canopy = np.maximum(canopy, terrain(stem) + _crown_echoes(plan - stem, rng))

    # A pulse that hits foliage gives an echo there, and sometimes a second one from below.
    in_foliage = canopy > pulses.z
    gets_down = ~in_foliage | (rng.random(len(plan)) < 0.4)
    echoes = in_foliage.astype(np.uint8) + gets_down
    points = np.concatenate(
        [np.column_stack([plan, canopy])[in_foliage], np.column_stack([plan, pulses.z])[gets_down]]
    )
    first = np.ones(in_foliage.sum(), np.uint8)
    fields = {
        "classification": np.concatenate([VEGETATION * first, pulses.codes[gets_down]]),
        "return_number": np.concatenate([first, echoes[gets_down]]),
        "number_of_returns": np.concatenate([echoes[in_foliage], echoes[gets_down]]),
    }
    return Scan((points + rng.normal(0, 0.03, points.shape)).round(2), fields)


def simulate_survey(seed: int) -> dict[str, Scan]:
    """Returns a village as four tiles by name, with map coordinates and a few stray echoes."""
    scan, rng = simulate_scan(seed, _SURVEY_SIDE), np.random.default_rng([seed, 1])
    codes = scan.fields["classification"]
    strays = rng.choice(np.flatnonzero(codes == GROUND), _STRAY_ECHOES, replace=False)
    low, high = np.split(strays, 2)
    scan.points[low, 2] -= rng.uniform(3, 15, len(low))
    scan.points[high, 2] += rng.uniform(30, 60, len(high))
    codes[low], codes[high] = LOW_NOISE, HIGH_NOISE

    scan.points[:, :2] = scan.points[:, :2].clip(0.01, _SURVEY_SIDE - 0.01)
    is_east, is_north = (scan.points[:, :2] >= _SURVEY_SIDE / 2).T
    points, crs = (scan.points + _SURVEY_CORNER).round(2), CRS.from_epsg(_SURVEY_EPSG)
    tiles = {}
    for number, name in enumerate(["sw", "se", "nw", "ne"]):
        rows = is_east + 2 * is_north == number
        tiles[name] = Scan(points[rows], {k: v[rows] for k, v in scan.fields.items()}, crs)
    return tiles


def write_survey(folder: Path, seed: int) -> dict[str, list[Path]]:
    """Writes the tiles without their classes as the "survey", and with them as the "truth"."""
    files: dict[str, list[Path]] = {"survey": [], "truth": []}
    for name, truth in sorted(simulate_survey(seed).items()):
        raw = replace(truth, fields=truth.fields | {"classification": np.zeros(len(truth), "u1")})
        for kind, scan in {"survey": raw, "truth": truth}.items():
            files[kind].append(folder / f"demo-{kind}" / f"{name}.laz")
            write(files[kind][-1], scan)
    return files


def _uneven_pulses(side: float, rng: np.random.Generator) -> np.ndarray:
    """Density that falls from east to west, and doubles in a strip where two flights overlap."""
    plan = rng.uniform(0, side, (int(12 * side**2), 2))
    east, north = plan.T / side
    overlap = np.abs(north - rng.uniform(0.3, 0.7)) < 0.12
    return plan[rng.random(len(plan)) < (0.08 + 0.42 * east) * (1 + overlap)]


def _build_house(
    pulses: _Pulses, centre: np.ndarray, floor: float, rng: np.random.Generator
) -> None:
    angle = rng.uniform(0, np.pi)
    axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    along, across = np.abs((pulses.plan - centre) @ axes).T
    half_length, half_width = rng.uniform(4.5, 8), rng.uniform(3, 5)
    on_roof = (along < half_length) & (across < half_width)
    pitch = rng.choice([0, rng.uniform(0.4, 0.9)], p=[0.3, 0.7])
    pulses.z[on_roof] = floor + rng.uniform(3, 7) + pitch * (half_width - across[on_roof])
    pulses.codes[on_roof] = BUILDING


def _crown_echoes(offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The height above its foot at which each pulse meets a tree or bush; -inf for a miss."""
    radius = rng.uniform(1, 4.5)
    top = radius * rng.uniform(1.5, 3.5)
    outward = np.square(offsets).sum(axis=1) / radius**2
    hit = np.flatnonzero(outward < 1)
    surface = top * (0.55 + 0.45 * np.sqrt(1 - outward[hit]))
    heights = np.full(len(offsets), -np.inf)
    heights[hit] = surface - rng.exponential(0.08 * top, len(hit))
    return heights
