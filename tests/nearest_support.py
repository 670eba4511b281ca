"""Nearest neighbours and farthest points in NumPy, without pointcarlo."""

import numpy as np
import torch


def _arrays(points, batch):
    points = points.detach().cpu().double().numpy()
    return points, np.zeros(len(points), int) if batch is None else batch.cpu().numpy()


def nearest_rows(points, centres, k, batch=None, query_batch=None, radius=np.inf):
    """For each query a list of sources, by distance in float64 and then by index."""
    points, batch = _arrays(points, batch)
    rows = []
    for centre, cloud in zip(*_arrays(centres, query_batch), strict=True):
        squares = np.square(points - centre).sum(1)
        members = np.flatnonzero((batch == cloud) & (squares < radius**2))
        rows.append(members[np.argsort(squares[members], kind="stable")][:k].tolist())
    return rows


def first_rows(points, centres, most, batch=None, query_batch=None, radius=np.inf):
    """For each query the first sources of its ball, by index."""
    balls = nearest_rows(points, centres, len(points), batch, query_batch, radius)
    return [sorted(ball)[:most] for ball in balls]


def rows_of(neighbors):
    return [row.tolist() for row in neighbors.indices.split(neighbors.row_splits.diff().tolist())]


def farthest_picks(points, count, batch=None):
    """From each cloud's first point. `count` is a function of the cloud's size."""
    points, batch = _arrays(points, batch)
    picks = []
    for cloud in np.unique(batch):
        members = np.flatnonzero(batch == cloud)
        nearest, pick = np.full(len(members), np.inf), 0
        for _ in range(min(count(len(members)), len(members))):
            picks.append(members[pick])
            nearest = np.minimum(nearest, np.square(points[members] - points[picks[-1]]).sum(1))
            nearest[pick] = -1
            pick = nearest.argmax()
    return picks


def lattice_points(count, columns=3, reach=200):
    """Random multiples of 2**-8, whose squared distances float32 holds exactly, ties included."""
    return torch.randint(-reach, reach + 1, (count, columns)) / 256
