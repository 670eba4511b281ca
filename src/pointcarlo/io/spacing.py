"""Measures how far apart points lie. It needs no torch, so that `info` starts at once."""

import numpy as np

_SAMPLES = 1000


def neighbor_distances(points: np.ndarray) -> np.ndarray:
    """Returns the distance to the nearest other position, for a fixed sample of finite points."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    sample = points[rng.choice(len(points), min(len(points), _SAMPLES), replace=False)]
    sample, repeats = np.unique(sample, axis=0, return_counts=True)
    # There are few queries, so the tree with the quickest build is the best.
    tree = KDTree(points, leafsize=1024, balanced_tree=False)
    duplicates = tree.query_ball_point(sample, 0, return_length=True)
    distances = np.empty(len(sample))
    for count in np.unique(duplicates):
        rows = duplicates == count
        distances[rows] = tree.query(sample[rows], k=[count + 1])[0][:, 0]
    distances = distances.repeat(repeats)
    return distances[np.isfinite(distances)]
