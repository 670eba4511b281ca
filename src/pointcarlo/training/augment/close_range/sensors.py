"""Scans a simulated scene from a tripod, a vehicle, a walker or a drone."""

import numpy as np

from pointcarlo.classes import GROUND
from pointcarlo.survey.scene import NO_LABEL, Scene
from pointcarlo.training.augment.close_range import scenery
from pointcarlo.training.augment.context import (
    NOISE,
    AugmentContext,
    log_uniform,
    normals,
    only,
    pick,
    uniform,
)
from pointcarlo.training.augment.defects import photogrammetry
from pointcarlo.training.augment.objects.parts import Solids

TRIPOD, VEHICLE, WALKER, CAMERA, DRONE = range(5)
_SENSOR_SHARES = 0.16, 0.26, 0.16, 0.3, 0.12
_WOOD_SHARES = 0.5, 0.12, 0.75, 0.15, 0.6
# The places that are tried for echoes, and the most that stay.
_CANDIDATES, _MOST_POINTS = 70_000, 32_000
# Below this height, the foot of a stem or a wall may as well be ground, and gets no label.
_DOUBTFUL_HEIGHT = 0.12


def scan(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    """Returns a new scene with the fields of `crop`, on level ground."""
    from pointcarlo.training.augment.close_range import cpu

    sensor = pick(rng, _SENSOR_SHARES)
    is_wood = rng.random() < _WOOD_SHARES[sensor]
    # The scan is evenly dense within the core, and ever sparser beyond it.
    core = log_uniform(rng, 3, 11) if is_wood else log_uniform(rng, 4.5, 18)
    reach = core * (uniform(rng, 1, 2.5) if is_wood else uniform(rng, 1.2, 4))
    stretch = uniform(rng, 1, 2.5) if sensor == VEHICLE else 1.0
    site = scenery.Scenery(
        reach * stretch,
        reach,
        0.5 if is_wood else log_uniform(rng, 1.5, min(core, 9)),
        uniform(rng, 0.03, 0.25) if sensor == CAMERA else uniform(rng, 0.3, 1),
        log_uniform(rng, 0.3, 1.5) if sensor == CAMERA else log_uniform(rng, 0.03, 0.5),
    )
    parts = Solids()
    for inner, outer in zip((0, 1, 1.5, 2.5), (1, 1.5, 2.5, 9), strict=True):
        if inner * core < 1.15 * reach:
            parts.ring(GROUND, inner * core, min(outer * core, 1.15 * reach), stretch)
    (scenery.wood if is_wood else scenery.settlement)(parts, site, context, rng)

    points, codes = np.empty((2 * _CANDIDATES, 3), np.float32), np.empty(2 * _CANDIDATES, np.int32)
    view = (core, stretch, 1.15 * reach), _eyes(sensor, site, core, rng), sensor == VEHICLE
    count = cpu.scan(*parts.arrays(), *view, _CANDIDATES, rng, points, codes)
    values = np.empty((count, crop.values.shape[1]), crop.values.dtype)
    scene = Scene(points[:count], values, codes[:count].astype(crop.targets.dtype))
    scene.targets[(scene.targets != GROUND) & (scene.points[:, 2] < _DOUBTFUL_HEIGHT)] = NO_LABEL
    scene = only(scene, rng.random(count) < _chances(scene, sensor, rng))
    if sensor in (TRIPOD, VEHICLE) and not is_wood and rng.random() < 0.2:
        _add_reflections(scene, rng)
    _add_errors(scene, sensor, rng)
    _set_returns(scene, sensor, context, rng)
    return scene


def _eyes(sensor: int, site: scenery.Scenery, core: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the places [N, 3] from which the scene is seen.

    Those of a vehicle move along x with each echo.
    """
    if sensor in (CAMERA, DRONE):
        slant = uniform(rng, 0.15, 0.9 if sensor == CAMERA else 0.5)
        return 300 * np.c_[rng.normal(0, slant, (8, 2)), np.ones(8)]
    if sensor == VEHICLE:
        ahead = rng.normal(0, 4, rng.integers(1, 3)) * (rng.random() < 0.6)
        return np.array([(x, 0, uniform(rng, 1.8, 2.8)) for x in ahead])
    count = int(rng.integers(1, 4)) if sensor == TRIPOD else 10
    aside = core if site.half_road < 1 else site.half_road - 1.4
    return rng.uniform((-core, -aside, 1.2), (core, aside, 1.9), (count, 3)) * (0.7, 0.7, 1)


def _chances(scene: Scene, sensor: int, rng: np.random.Generator) -> np.ndarray:
    """Leaves out what the sensor does not face, and thins the rest to a crop's size."""
    chances = np.ones(len(scene.points))
    _, y, z = scene.points.T
    if sensor == VEHICLE and rng.random() < 0.3:  # it looks to one side
        chances *= y > uniform(rng, -2, 2)
    if sensor in (VEHICLE, WALKER) and rng.random() < 0.25:  # it does not look far up
        chances *= z < 2 + np.abs(y) * uniform(rng, 0.3, 1.2) + uniform(rng, 0, 6)
    if sensor in (TRIPOD, VEHICLE) and rng.random() < 0.3:  # a bank hides the ground behind it
        beyond = np.abs(y) - uniform(rng, 4, 14)
        chances *= (beyond < 0) | (z > uniform(rng, 0.1, 1) + beyond * uniform(rng, 0, 0.2))
    if rng.random() < 0.25:  # a delivery in which the ground was thinned
        chances[scene.targets == GROUND] *= log_uniform(rng, 0.1, 1)
    return chances * min(1, _MOST_POINTS * uniform(rng, 0.5, 1) / max(chances.sum(), 1))


def _add_reflections(scene: Scene, rng: np.random.Generator) -> None:
    """Sinks some echoes of a patch of the road, as a puddle or a grating does."""
    x, y, z = scene.points.T
    is_wet = np.hypot(x - uniform(rng, -6, 6), y - uniform(rng, -2, 2)) < uniform(rng, 1, 4)
    is_wet &= (scene.targets == GROUND) & (rng.random(len(x)) < log_uniform(rng, 0.02, 0.25))
    z[is_wet] -= rng.uniform(0.25, uniform(rng, 0.5, 2), np.count_nonzero(is_wet))
    scene.targets[is_wet] = NOISE


def _add_errors(scene: Scene, sensor: int, rng: np.random.Generator) -> None:
    points = scene.points
    if sensor == VEHICLE and rng.random() < 0.6:  # profiles, one after another
        step = log_uniform(rng, 0.05, 0.4)
        points[:, 0] = (points[:, 0] / step).round() * step
    if sensor == CAMERA:
        photogrammetry.warp(points, rng)
    points += normals(points.shape, rng) * log_uniform(rng, 0.003, 0.035)


def _set_returns(
    scene: Scene, sensor: int, context: AugmentContext, rng: np.random.Generator
) -> None:
    if sensor == CAMERA or rng.random() < (0.2 if sensor == DRONE else 0.7):
        number, total = [(0, 0), (1, 1), (1, 1), (1, 0)][rng.integers(4)]
        context.returns.set(scene.values, slice(None), number, total)
        return
    is_hard = (scene.targets != context.vegetation) | (scene.points[:, 2] < 1)
    draws = rng.random((2, len(is_hard)))
    number = 1 + (draws[0] < uniform(rng, 0, 0.3))
    more = draws[1] < np.where(is_hard, 0.03, uniform(rng, 0.1, 0.6))
    context.returns.set(scene.values, slice(None), number, number + more)
