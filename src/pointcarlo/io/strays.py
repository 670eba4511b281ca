"""Finds where a file's points lie, even if a few are far away, such as at 0, 0, 0."""

import numpy as np

# In the file's units. No point is a stray unless it lies at least this far from the rest.
STRAY_DISTANCE = 50_000
_SAMPLE_POINTS = 10_000


def sample_of(points: np.ndarray) -> np.ndarray:
    """Returns evenly spaced finite rows. Those at x = y = 0 count only if there are no others."""
    # An odd step does not fall in with the columns of an organised scan.
    sample = points[:: len(points) // _SAMPLE_POINTS | 1]
    sample = sample[np.isfinite(sample).all(axis=1)]
    is_placed = sample[:, :2].any(axis=1)
    return sample[is_placed] if is_placed.any() else sample


def typical_point(points: np.ndarray) -> np.ndarray:
    """Returns the median of each coordinate, or NaN if there are no finite points."""
    sample = sample_of(points)
    return np.percentile(sample, 50, axis=0, method="lower") if len(sample) else np.full(3, np.nan)


def corners_without_strays(points: np.ndarray, sample: np.ndarray | None = None) -> np.ndarray:
    """Returns the lowest and the highest corner of the finite points, or no rows if there are none.

    Strays are left out. If `points` are a part of a file, `sample` stands for the whole of it.
    """
    is_kept = np.isfinite(points).all(axis=1)
    if len(sample := sample_of(points if sample is None else sample)):
        lower = np.percentile(sample, 5, axis=0, method="higher")
        upper = np.percentile(sample, 95, axis=0, method="lower")
        margin = max(STRAY_DISTANCE, 10 * np.linalg.norm(upper - lower))
        is_kept &= ((points >= lower - margin) & (points <= upper + margin)).all(axis=1)
    kept = points if is_kept.all() else points[is_kept]
    return np.stack([kept.min(axis=0), kept.max(axis=0)]) if len(kept) else kept
