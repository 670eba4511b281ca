"""Which points of a file are drawn: the finite ones near the rest, or samples of its faces."""

from dataclasses import dataclass

import numpy as np

from pointcarlo.io import Scan

_FEWEST_TO_JUDGE = 20
_MOST_TO_JUDGE = 200_000
_LARGEST_COORDINATE = 1e50  # areas and their squares stay finite


@dataclass(frozen=True)
class Subject:
    """Point i has the fields of the file's row `rows[i]`. `notes` say what is left out."""

    points: np.ndarray
    rows: np.ndarray
    notes: list[str]


def subject_of(scan: Scan, *, surface_samples: int, keep_outliers: bool) -> Subject:
    drawn = _within(scan.points, np.full(3, -_LARGEST_COORDINATE), np.full(3, _LARGEST_COORDINATE))
    if not (placed := np.count_nonzero(drawn)):
        raise ValueError("it has no point with finite coordinates")
    notes = [f"{len(scan) - placed:,} without a position left out"] if placed < len(scan) else []
    if samples := _on_faces(scan, drawn, surface_samples):
        return Subject(*samples, notes)
    if placed >= _FEWEST_TO_JUDGE and not keep_outliers:
        sample = scan.points[np.flatnonzero(drawn)[:: placed // _MOST_TO_JUDGE + 1]]
        lower = np.percentile(sample, 5, axis=0, method="higher")
        upper = np.percentile(sample, 95, axis=0, method="lower")
        if margin := np.linalg.norm(upper - lower):
            drawn &= _within(scan.points, lower - margin, upper + margin)
        if far := placed - np.count_nonzero(drawn):
            notes.append(f"{far:,} far from the rest left out")
    rows = np.flatnonzero(drawn)
    return Subject(scan.points.take(rows, axis=0), rows, notes)


def _within(points: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    x, y, z = ((points >= lower) & (points <= upper)).T
    return x & y & z


def _on_faces(scan: Scan, placed: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Even samples of the surface, each with the nearest corner of its triangle."""
    if scan.faces is None:
        return None
    faces = scan.faces[placed[scan.faces].all(axis=1)]
    first, second, third = scan.points[faces.T]
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    if not areas.any():
        return None
    rng = np.random.default_rng(0)
    corners = faces.repeat(rng.multinomial(count, areas / areas.sum()), axis=0)
    weights = rng.dirichlet(np.ones(3), len(corners))
    points = np.einsum("sc,scx->sx", weights, scan.points[corners])
    return points, corners[np.arange(len(corners)), weights.argmax(axis=1)]
