"""Random changes to a crop that leave its labels true. z is up; lengths follow the spacing."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pointcarlo.data._batch import IGNORED
from pointcarlo.data._houses import Houses
from pointcarlo.data._scenes import Scene
from pointcarlo.data._sensors import Returns, rescanned
from pointcarlo.data._simulate import BUILDING, GROUND, VEGETATION
from pointcarlo.models._description import Description

_WITHOUT_OPTIONAL_FIELDS_SHARE = 0.15
_WITH_STRAY_ECHOES_SHARE = 0.1
_WITH_HOUSES_SHARE = 0.6
_LOWERED_SHARE = 0.35
_WITH_BANKS_SHARE = 0.3


def scene_augmentation(
    description: Description, *, outdoors: bool
) -> Callable[[Scene, np.random.Generator], Scene]:
    """A function that may change the crop it is given. It can be pickled, for loader processes."""
    return partial(_augmented, description, outdoors)


def _augmented(
    description: Description, outdoors: bool, crop: Scene, rng: np.random.Generator
) -> Scene:
    spacing = description.scenes.spacing
    houses = _houses(description) if outdoors else None
    if houses is not None and rng.random() < _LOWERED_SHARE:
        crop = houses.lower_real_ones(crop, rng)
    crop = crop._replace(points=deform(crop.points, spacing, rng, outdoors=outdoors))
    # After the terrain has changed, so that new roofs stay level on a slope.
    if houses is not None and rng.random() < _WITH_HOUSES_SHARE:
        crop = houses.add_to(crop, rng)
    if outdoors:
        crop = rescanned(crop, _returns(description), spacing, rng)
        if rng.random() < _WITH_STRAY_ECHOES_SHARE and len(crop.points):
            crop.targets[sink_a_few(crop.points, spacing, rng)] = IGNORED
    if rng.random() < _WITHOUT_OPTIONAL_FIELDS_SHARE:
        for column, field in enumerate(description.inputs.fields):
            if field.default is not None:
                crop.values[:, column] = field.default
    return crop


def _returns(description: Description) -> Returns:
    columns = {field.name: column for column, field in enumerate(description.inputs.fields)}
    return Returns(columns.get("return_number"), columns.get("number_of_returns"))


def _houses(description: Description) -> Houses | None:
    """Only where the labels are the standard classes of an aerial scan."""
    codes, fields = description.codes, description.inputs.fields
    if description.label_field != "classification" or not {GROUND, BUILDING} <= set(codes):
        return None
    if any(field.default is None for field in fields):
        return None  # a roof can be given its returns, but not a colour or an intensity
    # Where vegetation is classed by its height, a hedge would belong to several classes.
    is_merged = VEGETATION in codes and not {3, 4} & set(codes)
    vegetation = codes.index(VEGETATION) if is_merged else None
    return Houses(codes.index(GROUND), codes.index(BUILDING), vegetation, _returns(description))


def deform(
    points: np.ndarray, spacing: float, rng: np.random.Generator, *, outdoors: bool
) -> np.ndarray:
    """Turn, mirror and stretch points centred on the origin. Outdoors, change the terrain."""
    # Column by column: a matrix product would start BLAS threads in every loader process.
    east, north, up = points.T
    angle, size = rng.uniform(0, 2 * math.pi), rng.uniform(0.7, 1.25)
    mirror = 1 if rng.random() < 0.5 else -1
    x = _along(east, north, angle) * (size * rng.uniform(0.9, 1.1) * mirror)
    y = _along(east, north, angle + math.pi / 2) * (size * rng.uniform(0.9, 1.1))
    z = _on_other_terrain(x, y, up, spacing, rng) if outdoors else up * size

    noise = rng.uniform(0, 0.05) * spacing * rng.standard_normal(points.shape, dtype=np.float32)
    return np.stack([x, y, z], axis=1) + noise


def _on_other_terrain(
    x: np.ndarray, y: np.ndarray, up: np.ndarray, spacing: float, rng: np.random.Generator
) -> np.ndarray:
    # A shear and not a tilt: walls and trunks stay upright on a slope.
    steepness = rng.choice([0.02, 0.12, 0.4], p=[0.6, 0.3, 0.1]).item()
    z = up * rng.triangular(0.6, 1, 1.3)
    z += x * rng.normal(0, steepness) + y * rng.normal(0, steepness)
    for _ in range(rng.integers(3)):
        wavelength = rng.uniform(4.5, 16) ** 2 * spacing
        turns = _along(x, y, rng.uniform(0, 2 * math.pi)) / wavelength + rng.random()
        z += rng.uniform(0, 0.02) * wavelength * np.sin(2 * math.pi * turns)
    # Terraces, dikes and cuttings: raised and level, and yet no roof.
    for _ in range(rng.integers(1, 3) if rng.random() < _WITH_BANKS_SHARE else 0):
        place = _along(x, y, rng.uniform(0, 2 * math.pi)) - rng.normal(0, 25) * spacing
        if rng.random() < 0.4:
            place = np.abs(place) - rng.uniform(4, 20) * spacing
        height = rng.uniform(-8, 8) * spacing
        z += height * np.clip(place / (abs(height) * rng.uniform(0.3, 2.5) + spacing / 2), 0, 1)
    return z


def _along(x: np.ndarray, y: np.ndarray, heading: float) -> np.ndarray:
    return x * math.cos(heading) + y * math.sin(heading)


def sink_a_few(points: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Push a few points far down, in place, as stray echoes lie, and return their rows."""
    rows = rng.integers(len(points), size=min(int(rng.integers(1, 6)), len(points) // 100))
    points[rows, 2] -= rng.uniform(5, 80, len(rows)) * spacing
    return rows
