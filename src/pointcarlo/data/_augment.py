"""Random changes to a crop that leave its labels true. z is up; lengths follow the spacing."""

import math

import numpy as np


def deform(points: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Turn, mirror and stretch points centred on the origin, and put them on other terrain."""
    # Column by column: a matrix product would start BLAS threads in every loader process.
    east, north, up = points.T
    angle, size = rng.uniform(0, 2 * math.pi), rng.uniform(0.7, 1.25)
    mirror = 1 if rng.random() < 0.5 else -1
    x = _along(east, north, angle) * (size * rng.uniform(0.9, 1.1) * mirror)
    y = _along(east, north, angle + math.pi / 2) * (size * rng.uniform(0.9, 1.1))

    # A shear and not a tilt: walls and trunks stay upright on a slope.
    steepness = 0.12 if rng.random() < 0.4 else 0.02
    z = up * rng.uniform(0.6, 1.25) + x * rng.normal(0, steepness) + y * rng.normal(0, steepness)
    for _ in range(rng.integers(3)):
        wavelength = rng.uniform(60, 300) * spacing
        turns = _along(x, y, rng.uniform(0, 2 * math.pi)) / wavelength + rng.random()
        z += rng.uniform(0, 0.02) * wavelength * np.sin(2 * math.pi * turns)

    noise = rng.uniform(0, 0.05) * spacing * rng.standard_normal(points.shape, dtype=np.float32)
    return np.stack([x, y, z], axis=1) + noise


def _along(x: np.ndarray, y: np.ndarray, heading: float) -> np.ndarray:
    return x * math.cos(heading) + y * math.sin(heading)


def sink_a_few(points: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Push a few points far down, in place, as stray echoes lie, and return their rows."""
    rows = rng.integers(len(points), size=min(int(rng.integers(1, 6)), len(points) // 100))
    points[rows, 2] -= rng.uniform(5, 80, len(rows)) * spacing
    return rows
