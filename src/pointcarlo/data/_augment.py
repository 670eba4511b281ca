"""Random changes to a crop that leave its labels true. z is up; lengths follow the spacing."""

import numpy as np


def deform(points: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Turn, mirror and stretch points centred on the origin, and put them on other terrain."""
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    stretch = rng.uniform(0.7, 1.25) * rng.uniform(0.9, 1.1, 2) * [rng.choice([-1, 1]), 1]
    transform = np.zeros((3, 3), np.float32)
    transform[:2, :2] = np.array([[cos, sin], [-sin, cos]]) * stretch
    transform[2, 2] = rng.uniform(0.6, 1.25)
    # A shear and not a tilt: walls and trunks stay upright on a slope.
    transform[:2, 2] = rng.normal(0, rng.choice([0.02, 0.12], p=[0.6, 0.4]), 2)
    points = points @ transform

    for _ in range(rng.integers(3)):
        wavelength = rng.uniform(60, 300) * spacing
        heading = rng.uniform(0, 2 * np.pi)
        wave = np.array([np.cos(heading), np.sin(heading), 0]) * 2 * np.pi / wavelength
        phase = points @ wave.astype(np.float32) + rng.uniform(0, 2 * np.pi)
        points[:, 2] += rng.uniform(0, 0.02) * wavelength * np.sin(phase)

    noise = rng.uniform(0, 0.05) * spacing
    return points + noise * rng.standard_normal(points.shape, dtype=np.float32)


def sink_a_few(points: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Push a few points far down, in place, as stray echoes lie, and return their rows."""
    rows = rng.integers(len(points), size=min(int(rng.integers(1, 6)), len(points) // 100))
    points[rows, 2] -= rng.uniform(5, 80, len(rows)) * spacing
    return rows
